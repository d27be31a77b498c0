package mcpserver

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyTheNumbersOfQuestionsAreShifted(t *testing.T) {
	const result = `{"jsonrpc":"2.0","id":1,"result":{"method":"x"}}`
	for sent, want := range map[string]string{
		`{"jsonrpc":"2.0","id":1,"method":"elicitation/create","params":{}}`:            `{"jsonrpc":"2.0","id":1000000001,"method":"elicitation/create","params":{}}`,
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`: `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1000000001}}`,
		result: result,
	} {
		w := httptest.NewRecorder()
		if _, err := io.WriteString(shiftQuestions{w, 1e9}, "event: message\ndata: "+sent+"\n\n"); err != nil || w.Body.String() != "event: message\ndata: "+want+"\n\n" {
			t.Errorf("%s went out as %q: %v", sent, w.Body, err)
		}
	}
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`[{"jsonrpc":"2.0","id":1000000001,"result":{}},{"jsonrpc":"2.0","id":7,"method":"ping"}]`))
	shiftAnswers(r, []string{"ping"}, -1e9)
	if got, _ := io.ReadAll(r.Body); string(got) != `[{"jsonrpc":"2.0","id":1,"result":{}},{"jsonrpc":"2.0","id":7,"method":"ping"}]` {
		t.Errorf("a batch came in as %s", got)
	}
}
