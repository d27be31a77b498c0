package intercept

import (
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/policy"
)

type silent struct{ Observer }

func (silent) Refused(uint64, *gateway.Refusal) {}

// Whatever a query holds, the only name to get an address is the allowed one.
func FuzzResolver(f *testing.F) {
	for _, name := range []string{"kit.test.", "KIT.test.", "\u212Ait.test.", "other.test.", "kit.test.other.test.", "."} {
		question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}
		query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(query)
		f.Add(query[:len(query)-3])
	}
	g, err := gateway.New(gateway.Options{Network: policy.Network{Allow: []policy.Destination{{Host: "kit.test"}}}})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		r := newResolver(nil, g, silent{})
		if reply, _ := r.answer(query, 1); reply != nil {
			if err := new(dnsmessage.Message).Unpack(reply); err != nil {
				t.Errorf("the reply does not parse: %v", err)
			}
		}
		for name := range r.aliases {
			if name != "kit.test" {
				t.Errorf("%q got an address", name)
			}
		}
	})
}
