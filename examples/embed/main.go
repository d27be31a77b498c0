// Embed is an agent in one Go program: Mitten's tools and one of its own, for
// any model behind a Chat Completions endpoint. It works in the current folder.
//
//	OPENAI_BASE_URL=… OPENAI_API_KEY=… go run ./examples/embed MODEL "Add today's date to NOTES.md."
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

func main() {
	if len(os.Args) != 3 || os.Getenv("OPENAI_BASE_URL") == "" {
		log.Fatal("usage: OPENAI_BASE_URL=… OPENAI_API_KEY=… embed MODEL TASK")
	}
	answer, err := run(context.Background(), os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
}

// dateTool runs in this program, outside the sandbox: it is trusted code.
func dateTool() tool.Tool {
	type input struct {
		Days int `json:"days,omitempty" jsonschema:"how many days from today"`
	}
	t := tool.New("calendar:date", "Give the date of today, or of a day near it.", func(_ context.Context, in input) (map[string]string, error) {
		return map[string]string{"date": time.Now().AddDate(0, 0, in.Days).Format(time.DateOnly)}, nil
	})
	t.ReadOnly = true
	return t
}

func run(ctx context.Context, model, task string) (string, error) {
	rt, err := mitten.New(mitten.WithEnabledTools("fs:*", "system:shell", "calendar:date"))
	if err != nil {
		return "", err
	}
	defer rt.Close()
	if err := rt.Tools().Register(dateTool()); err != nil {
		return "", err
	}
	session, err := rt.Open(ctx, ".")
	if err != nil {
		return "", err
	}
	tools, err := session.ToolDefinitions(ctx, mitten.OpenAI, mitten.ToolFilter{})
	if err != nil {
		return "", err
	}

	messages := []any{map[string]string{"role": "user", "content": task}}
	for range 20 {
		reply, err := complete(ctx, map[string]any{"model": model, "messages": messages, "tools": tools})
		if err != nil {
			return "", err
		}
		var response struct {
			Choices []struct{ Message map[string]any }
		}
		if json.Unmarshal(reply, &response) != nil || len(response.Choices) == 0 {
			return "", fmt.Errorf("the endpoint answered %.500s", reply)
		}
		// Given the whole response, Dispatch can tell a call that was cut off.
		done, err := session.Dispatch(ctx, mitten.OpenAI, reply)
		if err != nil {
			return "", err
		}
		if len(done.Messages) == 0 {
			text, _ := response.Choices[0].Message["content"].(string)
			return text, nil
		}
		messages = append(messages, response.Choices[0].Message)
		for _, message := range done.Messages {
			messages = append(messages, message)
		}
	}
	return "", errors.New("the model was not done after 20 turns")
}

func complete(ctx context.Context, body any) ([]byte, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	url := strings.TrimSuffix(os.Getenv("OPENAI_BASE_URL"), "/") + "/chat/completions"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("OPENAI_API_KEY"))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, 16<<20))
}
