package intercept

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/gateway"
)

const maxNames = 4096

// resolver answers the sandbox's queries from the policy alone. It never
// forwards one, so a name cannot carry data out.
type resolver struct {
	socket   *os.File
	gateway  *gateway.Gateway
	observer Observer

	mu      sync.Mutex
	aliases map[string]netip.Addr
	names   map[netip.Addr]string
	last    netip.Addr
	askers  map[uint16]uint64 // marks by source port
}

func newResolver(socket *os.File, g *gateway.Gateway, observer Observer) *resolver {
	return &resolver{
		socket: socket, gateway: g, observer: observer, last: wire.Relay.Addr(),
		aliases: map[string]netip.Addr{}, names: map[netip.Addr]string{}, askers: map[uint16]uint64{},
	}
}

// expect notes whose queries will come from a socket that is about to connect to us.
func (r *resolver) expect(socket int, mark uint64) {
	_ = unix.Bind(socket, &unix.SockaddrInet4{}) // gives it a port, unless it has one
	own, _ := unix.Getsockname(socket)
	r.note(addrPort(own).Port(), mark)
}

func (r *resolver) note(port uint16, mark uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.askers) >= maxNames {
		clear(r.askers)
	}
	r.askers[port] = mark
}

func (r *resolver) nameOf(alias netip.Addr) (string, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name, ok := r.names[alias]
	return name, ok
}

func (r *resolver) serve() {
	raw, err := r.socket.SyscallConn()
	var query [1232]byte
	for err == nil {
		err = raw.Read(func(fd uintptr) bool {
			n, from, err := unix.Recvfrom(int(fd), query[:], 0)
			if err == nil && from != nil {
				if reply, _ := r.answer(query[:n], addrPort(from).Port()); reply != nil {
					_ = unix.Sendto(int(fd), reply, 0, from) // as with any datagram, the asker tries again
				}
			}
			return err != unix.EAGAIN
		})
	}
}

// answer returns the reply to a query, or nil to what is none, and the address in it if there is one.
func (r *resolver) answer(query []byte, port uint16) (packed []byte, given netip.Addr) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, given
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	if question, err := parser.Question(); err != nil || header.OpCode != 0 {
		reply.RCode = dnsmessage.RCodeFormatError
	} else {
		reply.Questions = []dnsmessage.Question{question}
		if alias, ok := r.resolve(question, port); !ok {
			reply.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			given = alias
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 60},
				Body:   &dnsmessage.AResource{A: alias.As4()},
			}}
		}
	}
	packed, _ = reply.Pack() // nil for a name that cannot be written back
	return packed, given
}

func (r *resolver) resolve(question dnsmessage.Question, port uint16) (netip.Addr, bool) {
	name := strings.Map(lowerASCII, strings.TrimSuffix(question.Name.String(), "."))
	switch {
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return wire.Resolver.Addr(), true
	case name == "" || strings.HasSuffix(name, ".arpa") && question.Type == dnsmessage.TypePTR:
		return netip.Addr{}, false
	}
	refusal := r.gateway.CheckName(name)
	r.mu.Lock()
	alias, known := r.aliases[name]
	mark := r.askers[port]
	if refusal == nil && !known && len(r.aliases) < maxNames {
		r.last = r.last.Next()
		alias, known = r.last, true
		r.aliases[name], r.names[alias] = alias, name
	}
	r.mu.Unlock()
	if known {
		return alias, true
	}
	if refusal == nil {
		refusal = &gateway.Refusal{Target: name, Reason: fmt.Sprintf("the sandbox has used %d names", maxNames), Hint: "start a new session"}
	}
	r.observer.Refused(mark, refusal)
	return alias, false
}

// lowerASCII leaves other letters alone, so that none of them turns into an allowed name's.
func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
