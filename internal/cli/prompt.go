package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/session"
)

// askOn asks the person at a terminal. It does not offer the session, which
// for mitten call ends with the call.
func askOn(tty *os.File) session.Approver {
	return func(ctx context.Context, request approval.Request) (approval.Answer, error) {
		// What was typed before the question is no answer to it.
		err, question := discardTyped(tty), "Approve it once? Type y, or n and any reason [y/N]: "
		if request.Rememberable { // a plain yes would end with this call's session
			question = "Approve it? Type y, remember to keep it for this workspace, or n and any reason [y/N]: "
		}
		if err == nil {
			_, err = io.WriteString(tty, request.Text()+question)
		}
		if err != nil {
			return approval.Answer{}, fmt.Errorf("cannot ask on the terminal: %w", err)
		}
		defer context.AfterFunc(ctx, func() { _ = tty.SetReadDeadline(time.Now()) })()
		line, err := bufio.NewReader(tty).ReadString('\n')
		if err == nil && request.Rememberable && strings.EqualFold(strings.TrimSpace(line), "remember") {
			return approval.Answer{Approve: true, Remember: true}, nil
		} else if err == nil {
			return readAnswer(line), nil
		}
		// Half an answer must not reach the shell as a command.
		_ = discardTyped(tty)
		fmt.Fprintln(tty)
		return approval.Answer{}, errors.New("the question on the terminal got no answer")
	}
}

var leadingNo = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^no?($|[\s,:;.]+)`) })

// readAnswer takes only a bare yes for one: "yes, but keep the logs" is a reason.
func readAnswer(line string) approval.Answer {
	line = strings.TrimSpace(line)
	if strings.EqualFold(line, "y") || strings.EqualFold(line, "yes") {
		return approval.Answer{Approve: true}
	}
	return approval.Answer{Reason: leadingNo().ReplaceAllString(line, "")}
}
