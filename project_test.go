package mitten_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// goFiles returns the project's source files, or its test files.
func goFiles(t *testing.T, tests bool) []string {
	t.Helper()
	var files []string
	err := filepath.WalkDir(".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "testdata" || entry.Name() == ".git") {
			return fs.SkipDir
		}
		if strings.HasSuffix(file, ".go") && strings.HasSuffix(file, "_test.go") == tests {
			files = append(files, file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// manual returns the reference pages and the guides.
func manual() []string {
	pages, _ := filepath.Glob("docs/*.md")
	guides, _ := filepath.Glob("docs/guides/*.md")
	return append(pages, guides...)
}

var testName = regexp.MustCompile("`((?:Test|test_)\\w+)`")

func TestDocsNameTestsThatExist(t *testing.T) {
	read := func(files []string) string {
		var all strings.Builder
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			all.Write(text)
		}
		return all.String()
	}
	python, _ := filepath.Glob("e2e/e2b/test_*.py")
	tests, names := read(append(goFiles(t, true), python...)), testName.FindAllStringSubmatch(read(manual()), -1)
	if len(names) == 0 {
		t.Fatal("the docs name no tests")
	}
	for _, name := range names {
		if !strings.Contains(tests, "func "+name[1]+"(") && !strings.Contains(tests, "def "+name[1]+"(") {
			t.Errorf("the docs name %s, which does not exist", name[1])
		}
	}
}

func TestDocsForUsersNameNoTest(t *testing.T) {
	for _, page := range append(manual(), "README.md") {
		if slices.Contains([]string{"docs/promises.md", "docs/testing.md", "docs/performance.md"}, page) {
			continue
		}
		if name := testName.FindString(prose(t, page)); name != "" {
			t.Errorf("%s names %s; list it in docs/promises.md instead", page, name)
		}
	}
}

// prose returns a Markdown page without its code blocks.
func prose(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(string(text), "")
}

// anchors returns the anchors of a page's headings, as GitHub spells them.
func anchors(t *testing.T, page string) (all []string) {
	t.Helper()
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)$`).FindAllStringSubmatch(prose(t, page), -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestDocsLinksResolve(t *testing.T) {
	docs := manual()
	link, listed := regexp.MustCompile(`(?:\]\(|src=")([^)"]+)`), map[string]bool{}
	for _, page := range append(docs, "README.md", "CONTRIBUTING.md", "SECURITY.md", "CHANGELOG.md") {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			target := page
			file, anchor, _ := strings.Cut(match[1], "#")
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			listed[target] = listed[target] || page == "README.md"
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, match[1])
			}
		}
	}
	for _, page := range docs {
		if !listed[page] {
			t.Errorf("the README does not list %s", page)
		}
	}
}

func TestDocsNameSourceFilesThatExist(t *testing.T) {
	named := regexp.MustCompile("`([a-z0-9/]*/[a-z0-9_]+\\.go)`")
	for _, page := range []string{"CONTRIBUTING.md", "docs/architecture.md", "docs/testing.md"} {
		files := named.FindAllStringSubmatch(prose(t, page), -1)
		if len(files) == 0 {
			t.Errorf("control: %s names no file", page)
		}
		for _, file := range files {
			_, atRoot := os.Stat("./" + file[1])
			if _, inside := os.Stat("internal/" + file[1]); atRoot != nil && inside != nil {
				t.Errorf("%s names %s, which does not exist", page, file[1])
			}
		}
	}
}
