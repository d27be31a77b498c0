package mitten_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

func Example() {
	ctx := context.Background()
	state, err := os.MkdirTemp("", "state")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(state)

	rt, err := mitten.New(mitten.WithState(state), mitten.WithEnabledTools("fs:*", "text:*"))
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()

	type input struct {
		Text string `json:"text" jsonschema:"the text to count"`
	}
	count := tool.New("text:count", "Count the words in a text.", func(_ context.Context, in input) (map[string]int, error) {
		return map[string]int{"words": len(strings.Fields(in.Text))}, nil
	})
	if err := rt.Tools().Register(count); err != nil {
		log.Fatal(err)
	}

	session, err := rt.Open(ctx, ".")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(session.Call(ctx, "text:count", []byte(`{"text": "a warm hand"}`)).Text())
	fmt.Println(session.Call(ctx, "text_count", []byte(`{"txt": "a warm hand"}`)).Text())
	// Output:
	// {"words":3}
	// error (invalid_arguments): unknown parameter "txt" (did you mean "text"?); missing parameter "text"
	// hint: the parameters are text (string, required)
}
