package box

import (
	"net"
	"syscall"
	"testing"
)

// scriptedListener answers each Accept with the next error, or for nil with a connection.
type scriptedListener struct {
	net.Listener
	script []error
}

func (l *scriptedListener) Accept() (net.Conn, error) {
	err := l.script[0]
	if l.script = l.script[1:]; err != nil {
		return nil, err
	}
	conn, _ := net.Pipe()
	return conn, nil
}

func TestAPublishedPortOutlastsAShortageOfDescriptors(t *testing.T) {
	listener := &scriptedListener{script: []error{syscall.EMFILE, nil, net.ErrClosed}}
	relayed := make(chan net.Conn, 1)
	serve(listener, func(conn net.Conn) { relayed <- conn })
	if len(listener.script) > 0 {
		t.Fatalf("it stopped accepting before %v", listener.script)
	}
	<-relayed
}
