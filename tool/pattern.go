package tool

import (
	"fmt"
	"regexp"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// A pattern that backtracks takes time exponential in the size of the input.
const (
	patternTime  = 2 * time.Second // for all of a call's matches
	patternStack = 8 << 20         // slots; a repeated group takes a few for each repeat
)

type matcher struct {
	source string
	match  func(string) (bool, error)
}

// compilePattern reads ECMAScript's dialect with the u flag, as JSON Schema asks.
// What is not valid there was written for Go or Python, as is (?P<name>…), or
// for JavaScript without the flag.
func compilePattern(source string) (matcher, error) {
	re, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode, regexp2.OptionMaxBacktrackingStackSize(patternStack))
	if err != nil {
		if linear, err := regexp.Compile(source); err == nil {
			return matcher{source, func(text string) (bool, error) { return linear.MatchString(text), nil }}, nil
		}
		if re, err = regexp2.Compile(source, regexp2.ECMAScript, regexp2.OptionMaxBacktrackingStackSize(patternStack)); err != nil {
			return matcher{}, fmt.Errorf("the pattern %s is not valid: %s", clip(source), clip(err.Error()))
		}
	}
	re.MatchTimeout = patternTime
	return matcher{source, re.MatchString}, nil
}

func (c *checker) matches(pattern matcher, text string) bool {
	start := time.Now()
	matched, err := pattern.match(text)
	if c.matching -= time.Since(start); err != nil || c.matching < 0 {
		panic(Errorf(InvalidArguments, "the pattern %s takes too much time or memory to match against %s", clip(pattern.source), describe(text)).
			WithHint("send text that plainly fits the pattern, or less of it"))
	}
	return matched
}
