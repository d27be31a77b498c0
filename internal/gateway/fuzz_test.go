package gateway

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/mitten/mitten/internal/secrets/redact"
	"github.com/mitten/mitten/policy"
)

// tape is a connection that plays bytes a few at a time, and records what is written.
type tape struct {
	Conn
	play     []byte
	step     int
	recorded bytes.Buffer
}

func (c *tape) Write(p []byte) (int, error) { return c.recorded.Write(p) }

func (c *tape) Read(p []byte) (int, error) {
	if len(c.play) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), c.step)], c.play)
	c.play = c.play[n:]
	return n, nil
}

func recordedHello(name string) []byte {
	c := new(tape)
	_ = tls.Client(c, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake() // nobody answers
	return c.recorded.Bytes()
}

func recordedHTTP2(authorities ...string) []byte {
	out := bytes.NewBufferString(http2Preface)
	var block bytes.Buffer
	framer, encoder := http2.NewFramer(out, nil), hpack.NewEncoder(&block)
	for i, authority := range authorities {
		block.Reset()
		_ = encoder.WriteField(hpack.HeaderField{Name: ":authority", Value: authority}) // a buffer cannot fail
		half := block.Len() / 2
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: uint32(2*i + 1), BlockFragment: block.Bytes()[:half], PadLength: 1})
		_ = framer.WriteContinuation(uint32(2*i+1), true, block.Bytes()[half:])
	}
	return out.Bytes()
}

// sitesAsked lists the names that Go's own servers would read from a stream.
func sitesAsked(stream []byte) (names []string) {
	_ = tls.Server(&tape{play: stream, step: 4096}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		names = append(names, hello.ServerName)
		return nil, errors.New("enough")
	}}).Handshake()
	if rest, ok := bytes.CutPrefix(stream, []byte(http2Preface)); ok {
		framer := http2.NewFramer(nil, bytes.NewReader(rest))
		framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		framer.SetMaxReadFrameSize(1 << 16)
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
				names = append(names, headers.PseudoValue("authority"))
			}
		}
		return names
	}
	for in := bufio.NewReader(bytes.NewReader(stream)); ; {
		request, err := http.ReadRequest(in)
		if err != nil {
			return names
		}
		names = append(names, request.Host)
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return names
		}
	}
}

// However a client's bytes are cut up, they go out unchanged or not at all, and
// what goes out asks a server for no site but the target.
func FuzzInspect(f *testing.F) {
	const target = "a.test"
	const get = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
	for _, name := range []string{target, "b.test"} {
		last := strings.ReplaceAll(get, target, name)
		for _, seed := range [][]byte{
			recordedHello(name), recordedHTTP2(target, name), []byte(get + last),
			[]byte("GET http://" + name + ":80/ HTTP/1.0\n\n"),
			[]byte("POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n" + last),
			[]byte("PUT / HTTP/1.1\r\nHost: a.test\r\nUpgrade: x\r\nContent-Length: 2\r\n\r\nhi" + last),
		} {
			if names := sitesAsked(seed); len(names) == 0 || !strings.HasPrefix(names[len(names)-1], name) {
				f.Fatalf("a server reads %q from %q", names, seed)
			}
			f.Add(seed, uint8(0))
			f.Add(seed, uint8(255))
		}
	}
	f.Add([]byte("SSH-2.0-x\r\n\x00\x01"), uint8(3))
	f.Fuzz(func(t *testing.T, sent []byte, step uint8) {
		inside, outside := &tape{play: sent, step: int(step) + 1}, new(tape)
		r := &relay{target: Target{target, 443}, inside: inside, outside: outside, in: bufio.NewReader(inside)}
		_, err := r.inspect()
		if err == nil {
			_, _ = r.in.WriteTo(outside) // a tape cannot fail
		}
		passed := outside.recorded.Bytes()
		if !bytes.HasPrefix(sent, passed) || err == nil && len(passed) < len(sent) {
			t.Errorf("%q went out as %q (%v)", sent, passed, err)
		}
		for _, name := range sitesAsked(passed) {
			host, _, _ := strings.Cut(strings.ReplaceAll(strings.Replace(name, "[", "", 1), "]", ""), ":")
			if name != "" && !strings.EqualFold(strings.TrimSuffix(host, "."), target) {
				t.Errorf("%q asks for %q", passed, name)
			}
		}
	})
}

// A rule allows what a plain reading of it does and no more, and a refusal's hint allows what was refused.
func FuzzHostMatching(f *testing.F) {
	for _, seed := range [][2]string{
		{"*.a.test", "x.A.test."}, {"*.a.test", "xa.test"}, {"a.test:443", "a.test.b.test"}, {"kit.test:*", "\u212Ait.test"},
		{"192.0.2.0/24", "::ffff:192.0.2.1"}, {"[2001:db8::1]:443", "2001:DB8:0::1"}, {"localhost:443", "::1"}, {"*.1", "0x7f.1"}, {"a.test", "full"},
	} {
		f.Add(seed[0], seed[1], uint16(443))
	}
	f.Fuzz(func(t *testing.T, text, host string, port uint16) {
		d, err := policy.ParseDestination(text)
		if err != nil || d.UDP {
			return
		}
		if again, err := policy.ParseDestination(d.String()); again != d {
			t.Fatalf("%q is read as %q, and that as %q (%v)", text, d, again, err)
		}
		check := func(d policy.Destination) *Refusal {
			rules, err := newRules([]policy.Destination{d})
			if err != nil {
				t.Fatal(err)
			}
			return (&Gateway{allow: rules}).Check(Target{host, int(port)})
		}
		refusal := check(d)
		if refusal == nil {
			if !plainlyCovers(d, host, int(port)) {
				t.Errorf("%q allows %q on port %d", d, host, port)
			}
		} else if _, hint, ok := strings.Cut(refusal.Hint, "--net "); ok {
			hint, _, _ = strings.Cut(hint, ",")
			if d, err := policy.ParseDestination(hint); err != nil || check(d) != nil {
				t.Errorf("the hint %q does not allow %q on port %d (%v)", hint, host, port, err)
			}
		}
	})
}

func plainlyCovers(d policy.Destination, host string, port int) bool {
	if d.Port != policy.AnyPort && d.Port != port && (d.Port != policy.WebPorts || port != 80 && port != 443) {
		return false
	}
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	addresses := []net.IP{net.ParseIP(host)}
	if name == localhost {
		addresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	for _, ip := range addresses {
		addr, _ := netip.AddrFromSlice(ip)
		block, err := netip.ParsePrefix(d.Host)
		if ip != nil && (ip.Equal(net.ParseIP(d.Host)) || d.Host == localhost && ip.IsLoopback() || err == nil && block.Contains(addr.Unmap())) {
			return true
		}
	}
	_, parent, _ := strings.Cut(name, ".")
	for parent != "" && d.Host != "*."+parent {
		_, parent, _ = strings.Cut(parent, ".")
	}
	return addresses[0] == nil && strings.Trim(host, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") == "" && (name == d.Host || parent != "")
}

// No message that reaches a sandbox holds the secret, however the server frames it.
func FuzzWebSocket(f *testing.F) {
	const value = "canary-value"
	f.Add([]byte("\x81\x0c" + value))
	f.Add([]byte("\x01\x06canary\x89\x0c" + value + "\x80\x7e\x00\x06-value"))
	f.Add([]byte("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	redactor := redact.New(redact.Pair{Value: value, With: "what-stands-in-its-place"})
	f.Fuzz(func(t *testing.T, sent []byte) {
		passed, _ := io.ReadAll(newMessageReader(redactor, bytes.NewReader(sent)))
		for again := newMessageReader(nil, bytes.NewReader(passed)); ; {
			if _, err := again.from.Peek(1); err != nil {
				return
			}
			first, payload, err := again.readFrame()
			if err != nil || first&(bitFinal|bitControl) == 0 || bytes.Contains(payload, []byte(value)) {
				t.Fatalf("%q went in as %q (%v)", sent, passed, err)
			}
		}
	})
}
