//go:build !linux || !(amd64 || arm64)

package box

func (*Box) Kill()         {}
func (*Process) StopCall() {}
