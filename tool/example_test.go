package tool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/mitten/mitten/tool"
)

type greeting struct {
	Name  string `json:"name" jsonschema:"who to greet"`
	Times int    `json:"times,omitempty"`
}

func greet(_ context.Context, in greeting) (string, error) {
	if in.Times > 3 {
		return "", tool.Errorf(tool.LimitExceeded, "%d greetings are too many", in.Times).WithHint("ask for 3 at most")
	}
	return "hello, " + in.Name, nil
}

// A tool's schema comes from its input struct. A session calls Validate and then Run, with rules and approval between.
func ExampleNew() {
	var tools tool.Registry // in a program, use a runtime's
	if err := tools.Register(tool.New("text:greet", "Greet someone.", greet)); err != nil {
		log.Fatal(err)
	}
	entry, err := tools.Lookup("text_greet")
	if err != nil {
		log.Fatal(err)
	}
	for _, args := range []string{`{"name": "world"}`, `{"name": 7}`, `{"name": "world", "times": 9}`} {
		var out any
		valid, err := entry.Validate([]byte(args))
		if err == nil {
			out, err = entry.Run(context.Background(), valid)
		}
		if err != nil {
			out = err
		}
		fmt.Println(out)
	}
	// Output:
	// hello, world
	// parameter "name" must be of type string, not 7
	// 9 greetings are too many
}

// Inspect says what a call would do, before it runs. Each Ask makes it wait for a person.
func ExampleInspector() {
	t := tool.New("text:greet", "Greet someone.", greet)
	t.Inspect = tool.Inspector(func(_ context.Context, in greeting) (tool.Intent, error) {
		if in.Times > 1 {
			return tool.Intent{Asks: []tool.Ask{{Reason: "it greets more than once"}}}, nil
		}
		return tool.Intent{}, nil
	})
	intent, err := t.Inspect(context.Background(), []byte(`{"name": "world", "times": 2}`))
	fmt.Println(intent.Asks[0].Reason, err)
	// Output: it greets more than once <nil>
}
