package custom

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// A dialect is one way to run a source. Its check reads the source on stdin and runs none of it.
type dialect struct {
	program, file string
	check         []string
}

type language struct {
	// dialects are tried in order.
	dialects []dialect
	// risky matches calls that an approver should look at.
	risky string
}

const pythonCheck = `import sys
sys.tracebacklimit = 0
compile(sys.stdin.buffer.read(), "main.py", "exec")`

var languages = map[string]language{
	"python": {
		[]dialect{{"python3", "main.py", []string{"-I", "-c", pythonCheck}}},
		`\b(?:eval|exec|__import__|subprocess|importlib|ctypes|pickle|marshal|socket|urllib|requests|rmtree|b64decode)\b|` +
			`\bos\.(?:system|popen|exec\w*|spawn\w*|fork|remove|unlink|environ)|^\s*#.*coding[:=]\s*[\w.-]+`,
	},
	"javascript": {
		[]dialect{
			{"node", "main.cjs", []string{"--input-type=commonjs", "--check"}},
			{"node", "main.mjs", []string{"--input-type=module", "--check"}},
		},
		`\b(?:eval|Function|child_process|worker_threads|fetch|atob|rmSync|unlinkSync)\b|\bprocess\.(?:env|binding|dlopen)|['"](?:node:)?(?:vm|net|https?)['"]`,
	},
	"ruby": {
		[]dialect{{"ruby", "main.rb", []string{"-c"}}},
		`\b(?:system|exec|spawn|fork|(?:instance_|class_|module_)?eval|popen|Open3|Marshal|Net::HTTP|TCPSocket|rm_rf|ENV)\b|%x|` + "`",
	},
	"shell": {
		[]dialect{{"bash", "main.sh", []string{"-n"}}},
		`\b(?:eval|exec|source|curl|wget|nc|ssh|rm|chmod|base64)\b|/dev/tcp`,
	},
}

// parse finds the dialect that source is written in. Parsers have faults too,
// so it runs in a sandbox with neither workspace nor network.
func (l language) parse(ctx context.Context, s *scope.Scope, source string) (dialect, error) {
	p, err := new(manifest).cutDown(s.Policy)
	if err != nil {
		return dialect{}, err
	}
	box, err := s.BoxFor(ctx, scope.Confinement{Name: createName, Policy: p, Created: true})
	if err != nil {
		return dialect{}, err
	}
	var complaints []string
	for _, d := range l.dialects {
		check := job{name: "the syntax check", argv: append([]string{d.program}, d.check...), dir: "/", policy: p}
		o, err := check.run(ctx, box, []byte(source))
		switch {
		case err != nil:
			return d, err
		case o.exit.Limit != nil || o.exit.Code > 2: // every parser here answers bad syntax with 1 or 2
			return d, tool.Errorf(tool.Unavailable, "%v", Failure(d.program, o.exit, string(o.stderr))).
				WithHint("%s must be able to run under this session's policy; another language may do", d.program)
		case o.exit.Code == 0:
			return d, nil
		}
		complaint, _, _ := strings.Cut(string(o.stderr), "\n    at ") // Node's own stack
		complaints = append(complaints, strings.TrimSpace(strings.ToValidUTF8(complaint, "")))
	}
	// The last dialect is the widest, so its complaint is the one about a real fault.
	return dialect{}, tool.Errorf(tool.InvalidArguments, "source has a syntax error: %s", cmp.Or(complaints[len(complaints)-1], "the parser gave no reason")).
		WithHint("correct it and call again; nothing was saved")
}

// advice points out what deserves a second look. It decides nothing: the sandbox does.
func (l language) advice(source string) []string {
	const most = 20
	risky := regexp.MustCompile(l.risky)
	var notes []string
	for i, line := range strings.Split(source, "\n") {
		found := risky.FindAllString(line, 5)
		if strings.ContainsFunc(strings.TrimSuffix(line, "\r"), func(c rune) bool { return c != '\t' && !unicode.IsGraphic(c) }) {
			found = append(found, "invisible characters")
		}
		if len(found) > 0 {
			notes = append(notes, fmt.Sprintf("line %d: %s", i+1, strings.Join(slices.Compact(found), ", ")))
		}
	}
	if len(notes) > most {
		return append(notes[:most], fmt.Sprintf("and %d more lines", len(notes)-most))
	}
	return notes
}
