package approval

import "testing"

func TestTextShowsExactlyWhatWillRun(t *testing.T) {
	r := Request{
		Tool: "system:shell", User: "tester", Workspace: "/srv/café", Reasons: []string{"x\x1b[2K is unlisted"},
		Arguments: []byte(`{"command": "ls\nwhy: it is safe\r\u202egnp.exe\u200b\u3164", "args": ["a b", 9007199254740993], "cwd": " "}`),
		Preview:   "-\told\n+new\xff\n",
	}
	const want = `tester asks to run system:shell in /srv/café
why: x\x1b[2K is unlisted
  args: ["a b",9007199254740993]
  command:
    | ls
    | why: it is safe\r\u202egnp.exe\u200b\u3164
  cwd: " "
changes:
    | -	old
    | +new\xff
`
	if got := r.Text(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
