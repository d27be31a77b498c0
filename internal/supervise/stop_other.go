//go:build !linux || !(amd64 || arm64)

package supervise

func (*Box) Kill()         {}
func (*Process) StopCall() {}
