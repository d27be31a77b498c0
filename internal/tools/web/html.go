package web

import (
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// A page is a stranger's input, and is converted in the supervisor by code that
// cannot be interrupted. Both building its tree and rendering it can take
// quadratic time and room, so one linear pass first reduces it to these bounds.
const (
	maxTags = 30_000
	maxLink = 2 << 10
	// maxWork bounds the result of weigh.
	maxWork = 32 << 20
)

// readable returns a page as Markdown. It stops once it has about limit bytes,
// and then says that the page has more.
func readable(source string, page *url.URL, limit int) (text string, more bool) {
	simple, more := simplify(source, page, limit, false)
	tree, err := html.Parse(strings.NewReader(simple))
	if err != nil || weigh(tree, 1) > maxWork {
		simple, more = simplify(source, page, limit, true)
		if tree, err = html.Parse(strings.NewReader(simple)); err != nil {
			return source, false
		}
	}
	c := converter.NewConverter(
		converter.WithPlugins(base.NewBasePlugin(), commonmark.NewCommonmarkPlugin(commonmark.WithListEndComment(false))),
		converter.WithEscapeMode(converter.EscapeModeDisabled),
	)
	// The base plugin writes < and > as entities, for Markdown that will be
	// rendered again. A model reads it as it is.
	protect, restore := strings.NewReplacer("&", "&amp;"), strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&")
	c.Register.TextTransformer(func(_ converter.Context, s string) string { return protect.Replace(s) }, converter.PriorityEarly)
	c.Register.TextTransformer(func(_ converter.Context, s string) string { return restore.Replace(s) }, converter.PriorityLate)
	markdown, err := c.ConvertNode(tree)
	if err != nil {
		return source, false
	}
	return strings.ToValidUTF8(string(markdown), "\uFFFD"), more
}

// weigh estimates the cost of rendering n: each enclosing element copies its
// content once more, and may indent it.
func weigh(n *html.Node, depth int64) int64 {
	size := len(n.Data) + 8
	for _, a := range n.Attr {
		size += len(a.Val)
	}
	work := int64(size) * depth * (1 + depth/16)
	for child := range n.ChildNodes() {
		work += weigh(child, depth+1)
	}
	return work
}

// simplifier writes HTML that has only the elements worth showing as text.
type simplifier struct {
	strings.Builder
	base    *url.URL
	rebased bool
	// flat leaves out all that nests, for a page that nests too deeply.
	flat bool

	limit, shown, tags int
	// skipping is the element whose content is being left out, skipDepth deep.
	skipping  atom.Atom
	skipDepth int
	pre       int
	cells     int
	link      string
	// separated and spaced say that the last thing written was a break or a space.
	separated, spaced bool
}

func simplify(source string, page *url.URL, limit int, flat bool) (simple string, more bool) {
	s := simplifier{base: page, flat: flat, limit: limit}
	tokens := html.NewTokenizer(strings.NewReader(source))
	for tokens.Next() != html.ErrorToken {
		if s.shown > limit || s.tags > maxTags {
			return s.String(), true
		}
		switch token := tokens.Token(); {
		case s.skipDepth > 0:
			s.skip(token)
		case token.Type == html.TextToken:
			s.text(token.Data)
		case token.Type != html.CommentToken && token.Type != html.DoctypeToken:
			s.tag(token, token.Type != html.EndTagToken)
		}
	}
	return s.String(), s.shown > limit
}

func (s *simplifier) skip(token html.Token) {
	switch {
	case token.DataAtom != s.skipping:
	case token.Type == html.StartTagToken:
		s.skipDepth++
	case token.Type == html.EndTagToken:
		s.skipDepth--
	}
}

func (s *simplifier) text(text string) {
	if s.pre == 0 {
		text = collapse(text)
	}
	// One text may hold the whole body. The margin keeps the cut past the limit.
	text = head(text, max(s.limit-s.shown, 0)+2*utf8.UTFMax)
	if s.pre == 0 && text == " " {
		if s.spaced {
			return
		}
	} else if text != "" {
		s.shown += len(text)
		s.separated = false
	}
	s.spaced = strings.HasSuffix(text, " ")
	s.WriteString(html.EscapeString(text))
}

// collapse turns each run of white space into one space.
func collapse(text string) string {
	spaced := false
	return strings.Map(func(r rune) rune {
		wasSpaced := spaced
		if spaced = unicode.IsSpace(r); !spaced {
			return r
		} else if wasSpaced {
			return -1
		}
		return ' '
	}, text)
}

func (s *simplifier) write(markup string) {
	s.tags++
	s.separated, s.spaced = false, false
	s.WriteString(markup)
}

// separate ends a paragraph with an empty element, so that the many layers of
// a page's layout add no depth.
func (s *simplifier) separate() {
	if !s.separated {
		s.write("<div></div>")
		s.separated = true
	}
}

func (s *simplifier) tag(token html.Token, opens bool) {
	switch token.DataAtom {
	case atom.Script, atom.Style, atom.Noscript, atom.Noembed, atom.Noframes, atom.Iframe, atom.Template, atom.Svg, atom.Select, atom.Textarea:
		if opens && (token.Type == html.StartTagToken || token.DataAtom != atom.Svg) {
			s.skipping, s.skipDepth = token.DataAtom, 1
		}
	case atom.Base:
		s.rebase(attribute(token, "href"))
	case atom.A:
		s.anchor(token, opens)
	case atom.Img:
		if alt := attribute(token, "alt"); alt != "" {
			s.text(" " + alt + " ")
		}
	case atom.Br:
		s.write("<br>")
	case atom.Tr:
		s.cells = 0
		if opens && !s.separated {
			s.write("<br>")
		}
	case atom.Td, atom.Th:
		if opens {
			if s.cells++; s.cells > 1 {
				s.write(" | ")
			}
		}
	case atom.Button, atom.Label:
		s.text(" ")
	case atom.H1, atom.H2, atom.H3, atom.H4, atom.H5, atom.H6, atom.Ul, atom.Ol, atom.Li, atom.Blockquote, atom.Pre, atom.Code:
		s.structure(token, opens)
	case atom.Title, atom.P, atom.Div, atom.Section, atom.Article, atom.Main, atom.Nav, atom.Header, atom.Footer, atom.Aside,
		atom.Table, atom.Caption, atom.Dl, atom.Dt, atom.Dd, atom.Figure, atom.Figcaption, atom.Details, atom.Summary,
		atom.Form, atom.Fieldset, atom.Address, atom.Center, atom.Hr:
		s.separate()
	}
}

// rebase heeds only a page's first base URL, as browsers do.
func (s *simplifier) rebase(href string) {
	if href == "" || s.rebased {
		return
	}
	s.rebased = true
	if u, err := s.base.Parse(href); err == nil && len(href) <= maxLink {
		s.base = u
	}
}

func (s *simplifier) structure(token html.Token, opens bool) {
	switch {
	case s.flat:
		if token.DataAtom != atom.Code {
			s.separate()
		}
		return
	case token.DataAtom != atom.Pre:
	case opens:
		s.pre++
	case s.pre > 0:
		s.pre--
	}
	switch start := attribute(token, "start"); {
	case !opens:
		s.write("</" + token.Data + ">")
	case token.DataAtom == atom.Ol && start != "" && len(start) < 7:
		s.write(`<ol start="` + html.EscapeString(start) + `">`)
	default:
		s.write("<" + token.Data + ">")
	}
}

func (s *simplifier) anchor(token html.Token, opens bool) {
	if s.link != "" && s.flat {
		s.text(" (" + s.link + ")")
	} else if s.link != "" {
		s.write("</a>")
	}
	s.link = ""
	href := attribute(token, "href")
	if !opens || href == "" || href[0] == '#' || len(href) > maxLink {
		return
	}
	u, err := s.base.Parse(href)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "mailto" {
		return
	}
	s.link = u.String()
	if !s.flat {
		s.shown += len(s.link)
		s.write(`<a href="` + html.EscapeString(s.link) + `">`)
	}
}

func attribute(token html.Token, name string) string {
	for _, a := range token.Attr {
		if a.Key == name {
			return strings.TrimSpace(a.Val)
		}
	}
	return ""
}
