package web

import (
	"net/url"
	"strings"
	"testing"
)

var page = &url.URL{Scheme: "https", Host: "a.test", Path: "/docs/page"}

func TestReadable(t *testing.T) {
	for source, want := range map[string]string{
		`<title>T</title><style>p{}</style><script>"<p>"</script><h1>Hi</h1><p>a <b>b</b>` + "\n c<p>d": "T\n\n# Hi\n\na b c\n\nd",
		`<a href="next">on</a> <a href="#top">up</a> <a href="javascript:f()">run</a>`:                  "[on](https://a.test/docs/next) up run",
		`<base href="/v2/"><a href="x?a=1&amp;b=2"><img alt="logo" src="data:,"></a>`:                   "[logo](https://a.test/v2/x?a=1&b=2)",
		`<ul><li>a<li><p>b</p></ul><ol start="3"><li>c</ol>`:                                            "- a\n- b\n\n3. c",
		`<p>a &lt; b_c * &amp;lt; <code>x&lt;T&gt;</code>`:                                              "a < b_c * &lt; `x<T>`",
		"<pre><code>if a:\n    <span>b</span></code></pre>":                                             "```\nif a:\n    b\n```",
		`<table><tr><th>a<th>b<tr><td>1<td>2</table>`:                                                   "a | b  \n1 | 2",
		`<svg/>a<svg><svg></svg><title>icon</title></svg><!-- c -->b`:                                   "ab",
	} {
		if got, more := readable(source, page, 1<<16); got != want || more {
			t.Errorf("%s:\ngot  %q\nwant %q", source, got, want)
		}
	}
}

func TestPagesThatWouldGrowOrNest(t *testing.T) {
	const limit = 64 << 10
	repeat := strings.Repeat
	for name, source := range map[string]string{
		"layout":            repeat("<div>", 200_000) + "text",
		"quotes":            repeat("<blockquote>", 20_000) + "text",
		"lists":             repeat("<ul><li>", 250) + "text" + repeat("<br>x", 100_000),
		"indented lines":    repeat("<blockquote>", 400) + "<pre>text" + repeat("\nx", 1<<20),
		"one long text":     "text" + repeat(" x", 4<<20-4),
		"reopened elements": `<h1><a href="/` + repeat("a", 2000) + `">text</h1>` + repeat("<h1>x</h1>", 100_000),
		"split text":        "text" + repeat("x</ul>", 500_000),
		"spaces":            "text" + repeat(repeat(" ", 200)+"x</ul>", 40_000),
		"wide table":        "<table><tr><td colspan=99999999>text" + repeat("<td>", 10_000) + repeat("<tr><td>", 10_000),
		"long base":         `<base href="/` + repeat("a", 2000) + `/">text` + repeat(`<a href=x>`, 500_000),
		"backticks":         "text<code>" + repeat("`", 1<<20),
	} {
		t.Run(name, func(t *testing.T) {
			if got, _ := readable(source, page, limit); !strings.Contains(got, "text") || len(got) > 16*limit {
				t.Errorf("got %d bytes: %.80q", len(got), got)
			}
		})
	}
	got, _ := readable(repeat("<blockquote>", 600)+`<a href="/x">deep</a>`, page, limit)
	wantWords(t, got, "deep (https://a.test/x)")
}
