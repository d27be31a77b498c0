package fs

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

const (
	latin1   = "caf\xe9 a=1\n"
	shiftJIS = "\x95\x5c\x8e\xa6 a\\b\n" // 表示, whose second byte is a backslash
)

func (s *session) read(a args) readOutput {
	s.t.Helper()
	out, err := s.call("read_file", a)
	if err != nil {
		s.t.Fatal(err)
	}
	return out.(readOutput)
}

func (s *session) does(name string, a args) string {
	s.t.Helper()
	out, err := s.call(name, a)
	if err != nil {
		s.t.Fatalf("%s %.200v: %v", name, a, err)
	}
	return out.(tool.Renderer).Render()
}

func TestWhatIsReadIsWrittenBackTheSame(t *testing.T) {
	s := newSession(t)
	for _, c := range []struct{ content, charset, text string }{
		{"\ufeffé\r\n", "", "é\r\n"},
		{"\xff\xfe\xe9\x00\n\x00", "", "é\n"},
		{"\xfe\xff\x00\xe9\x00\n", "", "é\n"},
		{"\xe9\x00\n\x00", "UTF-16LE", "é\n"},
		{"\x93caf\xe9\x94", "windows-1252", "“café”"},
		{shiftJIS, "Shift_JIS", "表示 a\\b\n"},
		{"a\rb\r", "", "a\rb\r"},
	} {
		s.put("f", c.content)
		if got := s.read(args{"path": "f", "charset": c.charset}); got.Text != c.text || got.Undecodable {
			t.Errorf("%q reads as %+v", c.content, got)
		}
		s.does("write_file", args{"path": "f", "content": c.text, "charset": c.charset})
		s.holds("f", c.content)
	}
}

func TestAnUnknownCharsetIsNotGuessed(t *testing.T) {
	s := newSession(t)
	s.put("f", latin1)
	got := s.read(args{"path": "f"})
	if got.Text != "caf\ufffd a=1\n" || !strings.Contains(got.Render(), "set charset") {
		t.Errorf("got %s", got.Render())
	}
	s.fails("write_file", args{"path": "f", "content": got.Text}, tool.Failed, "charset")
	s.fails("write_file", args{"path": "f", "content": "é", "append": true}, tool.Failed, "charset")
	s.fails("str_replace", args{"path": "f", "old_str": "a=1", "new_str": "é"}, tool.Failed, "charset")
	s.fails("write_file", args{"path": "f", "content": "表", "append": true, "charset": "latin1"}, tool.Failed, "U+8868")
	s.fails("read_file", args{"path": "f", "charset": "klingon"}, tool.InvalidArguments, "klingon")
	s.holds("f", latin1)

	s.does("str_replace", args{"path": "f", "old_str": "a=1", "new_str": "a=2"})
	s.does("write_file", args{"path": "f", "content": "é", "append": true, "charset": "latin1"})
	s.does("str_replace", args{"path": "f", "old_str": "café", "new_str": "thé", "charset": "latin1"})
	s.holds("f", "th\xe9 a=2\n\xe9")

	s.put("j", shiftJIS)
	edit := args{"path": "j", "old_str": `\`, "new_str": "/", "replace_all": true}
	s.fails("str_replace", edit, tool.Failed, "charset")
	edit["charset"] = "Shift_JIS"
	s.says("str_replace", edit, "made 1 replacement in j")
	s.holds("j", "\x95\x5c\x8e\xa6 a/b\n")
}

func TestALoneCREndsALine(t *testing.T) {
	s := newSession(t)
	s.put("f", "one\rtwo\rthree\r")
	s.says("read_file", args{"path": "f", "start_line": 2, "end_line": 2}, "two\r")
	s.says("grep", args{"pattern": "^two$"}, "f:2:two\n")
}

func TestASearchSaysWhatItSkipped(t *testing.T) {
	s := newSession(t)
	s.put(".git/HEAD", "ref: refs/heads/main\n")
	s.put(".gitignore", "scripts/*\n")
	s.put("scripts/run", "needle\n")
	s.put("data/blob", "needle\x00")
	s.put("text/old", latin1)
	for _, c := range []struct {
		name string
		args args
		want string
	}{
		{"grep", args{"pattern": "needle", "path": "scripts"}, "skipped 1 path that git ignores; set include_ignored"},
		{"grep", args{"pattern": "needle", "path": "scripts", "include_ignored": true}, "scripts/run:1:needle"},
		{"glob", args{"pattern": "scripts/*"}, "skipped 1 path that git ignores; set include_ignored"},
		{"grep", args{"pattern": "needle", "path": "data"}, "skipped 1 binary file"},
		{"grep", args{"pattern": "café", "path": "text"}, "could not decode all of 1 file; set charset"},
	} {
		if got := s.does(c.name, c.args); !strings.Contains(got, c.want) {
			t.Errorf("%s %v says %q, want %q", c.name, c.args, got, c.want)
		}
	}
}
