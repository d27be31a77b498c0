package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"
)

func TestTheAgentUsesItsOwnToolAndTheSandbox(t *testing.T) {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Messages []struct{ Content string }
			Tools    []struct{ Function struct{ Name string } }
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil || request.Tools[0].Function.Name != "calendar_date" {
			t.Errorf("the request is %v, %v", request, err)
		}
		const call = `{"choices":[{"message":{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":%q,"arguments":%q}}]}}]}`
		switch len(request.Messages) {
		case 1:
			fmt.Fprintf(w, call, "calendar_date", `{"days": 1}`)
		case 3:
			fmt.Fprintf(w, call, "system_shell", fmt.Sprintf(`{"command": "cat > NOTES.md", "stdin": %q}`, request.Messages[2].Content))
		default:
			fmt.Fprint(w, `{"choices":[{"message":{"role":"assistant","content":"Noted."}}]}`)
		}
	}))
	defer model.Close()
	t.Setenv("OPENAI_BASE_URL", model.URL)
	t.Setenv("OPENAI_API_KEY", "none")
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	t.Chdir(t.TempDir())

	if answer, err := run(t.Context(), "scripted", "Note tomorrow's date."); err != nil || answer != "Noted." {
		t.Fatalf("got %q, %v", answer, err)
	}
	if notes, err := os.ReadFile("NOTES.md"); !regexp.MustCompile(`^{"date":"\d{4}-\d\d-\d\d"}$`).Match(notes) {
		t.Errorf("NOTES.md holds %q, %v", notes, err)
	}
}
