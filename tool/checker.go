package tool

import (
	"errors"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Bounds on checking one call. A union that refers to itself takes steps, and
// a pattern that backtracks takes time, exponential in the size of the input.
const (
	baseSteps     = 100_000
	stepsPerValue = 128
	maxSteps      = 16 << 20
	maxRepeated   = 100_000 // of those steps, each of which may leave an error behind
	patternTime   = 2 * time.Second
	patternStack  = 8 << 20 // slots; a repeated group takes a few for each repeat
	longArray     = 1000
)

// checker is a compiled schema, and what the call that uses it has left to spend.
type checker struct {
	root  *jsonschema.Schema
	nodes map[string]*jsonschema.Schema // by location
	// anchored are the nodes at which a dynamic reference may arrive.
	anchored []*jsonschema.Schema
	// referred are the nodes that any reference leads to.
	referred map[*jsonschema.Schema]bool

	steps, repeats int
	visited        map[visit]bool
	matching       time.Duration
}

// visit is a node, and the address of an object or array that it was applied to.
type visit struct {
	node  *jsonschema.Schema
	value uintptr
}

// adopt records a node and all that it leads to.
func (c *checker) adopt(n *jsonschema.Schema) {
	if c.nodes[n.Location] != nil {
		return
	}
	c.nodes[n.Location] = n
	if n.DynamicAnchor != "" || n.RecursiveAnchor {
		c.anchored, c.referred[n] = append(c.anchored, n), true
	}
	for _, target := range subschemas(n.Ref, dynamicTargets(n)) {
		c.referred[target] = true
	}
	// A format is the library's one hook on the way into a node. The schema's own
	// is thereby an annotation in draft 7, as it is in the later drafts.
	n.Format = &jsonschema.Format{Validate: func(value any) error { return c.enter(n, value) }}
	for _, next := range slices.Concat(
		branches(n), dynamicTargets(n), slices.Collect(maps.Values(n.Properties)), slices.Collect(maps.Values(n.PatternProperties)),
		subschemas(n.AdditionalProperties, n.UnevaluatedProperties, n.PropertyNames),
		subschemas(n.Items, n.PrefixItems, n.Items2020, n.AdditionalItems, n.UnevaluatedItems, n.Contains),
	) {
		c.adopt(next)
	}
}

// dynamicTargets lists where a node's dynamic references point before any scope redirects them.
func dynamicTargets(n *jsonschema.Schema) []*jsonschema.Schema {
	if n.DynamicRef != nil {
		return subschemas(n.DynamicRef.Ref, n.RecursiveRef)
	}
	return subschemas(n.RecursiveRef)
}

// check returns what is wrong with arguments that hold size values.
func (c *checker) check(value any, size int) (found []string, err error) {
	c.steps, c.repeats, c.matching = min(baseSteps+stepsPerValue*size, maxSteps), maxRepeated, patternTime
	c.visited = map[visit]bool{}
	// The library takes no context. A hook that merely failed would pass under "not".
	defer func() {
		c.visited = nil
		if p := recover(); p != nil {
			if spent, ok := p.(*Error); ok {
				err = spent
			} else {
				err = Errorf(Internal, "checking the arguments panicked: %v", p)
			}
		}
	}()
	f := faults{noun: "parameter", value: value, nodes: c.nodes}
	c.findMiscased(&f, nil, value, []*jsonschema.Schema{c.root})
	invalid, _ := errors.AsType[*jsonschema.ValidationError](c.root.Validate(value))
	return f.of(invalid), nil
}

// badItem is the first item of a long array that does not fit.
type badItem struct {
	index int
	error
}

// enter counts a step for a value and for each of its members. It also stops a long array at
// its first bad item, since the library would keep an error for each, at a hundred times their size.
func (c *checker) enter(n *jsonschema.Schema, value any) error {
	list, _ := value.([]any)
	object, _ := value.(map[string]any)
	cost := 1 + len(list) + len(object)
	c.steps -= cost
	if cost > 1 && c.referred[n] {
		v := visit{n, reflect.ValueOf(value).Pointer()}
		if c.visited[v] {
			c.repeats -= cost
		}
		c.visited[v] = true
	}
	if c.steps < 0 || c.repeats < 0 {
		panic(Errorf(LimitExceeded, "checking the arguments against the schema takes too many steps").WithHint("nest them less deeply, or send less at a time"))
	}
	each, _ := n.Items.(*jsonschema.Schema)
	if each == nil {
		each = n.Items2020
	}
	// Checked alone, an item would lose its dynamic scope.
	if len(list) < longArray || each == nil || len(c.anchored) > 0 {
		return nil
	}
	// The library will go over good items again, which is no repeat.
	defer func(outer map[visit]bool) { c.visited = outer }(c.visited)
	c.visited = map[visit]bool{}
	for i := len(n.PrefixItems); i < len(list); i++ {
		if err := each.Validate(list[i]); err != nil {
			return badItem{i, err}
		}
	}
	return nil
}

// findMiscased reports keys that differ from a declared one only in case: the
// schema would pass them by, and encoding/json would then fill the declared field from them.
func (c *checker) findMiscased(f *faults, path []string, value any, nodes []*jsonschema.Schema) {
	object, _ := value.(map[string]any)
	list, _ := value.([]any)
	if len(object)+len(list) == 0 || len(nodes) == 0 {
		return
	}
	nodes = c.withBranches(nodes)
	var declared []string
	for _, n := range nodes {
		declared = slices.AppendSeq(declared, maps.Keys(n.Properties))
	}
	slices.Sort(declared)
	for key, member := range object {
		twin := slices.IndexFunc(declared, func(name string) bool { return strings.EqualFold(name, key) })
		if twin >= 0 && !slices.Contains(declared, key) {
			f.unknown(append(path, key), declared[twin])
			continue
		}
		var inner []*jsonschema.Schema
		for _, n := range nodes {
			inner = slices.AppendSeq(inner, maps.Values(n.PatternProperties))
			if n.Properties[key] != nil {
				inner = append(inner, n.Properties[key])
			} else {
				inner = append(inner, subschemas(n.AdditionalProperties, n.UnevaluatedProperties)...)
			}
		}
		c.findMiscased(f, append(path, key), member, inner)
	}
	for i, item := range list {
		var inner []*jsonschema.Schema
		for _, n := range nodes {
			tuple, isTuple := n.Items.([]*jsonschema.Schema)
			if !isTuple {
				tuple, inner = n.PrefixItems, append(inner, subschemas(n.Items)...)
			}
			inner = append(inner, subschemas(n.Contains)...)
			if i < len(tuple) {
				inner = append(inner, tuple[i])
			} else {
				inner = append(inner, subschemas(n.Items2020, n.AdditionalItems, n.UnevaluatedItems)...)
			}
		}
		c.findMiscased(f, append(path, strconv.Itoa(i)), item, inner)
	}
}

// withBranches returns the nodes and all that may apply to the same value through them.
func (c *checker) withBranches(nodes []*jsonschema.Schema) (all []*jsonschema.Schema) {
	seen := map[*jsonschema.Schema]bool{}
	for i := 0; i < len(nodes); i++ {
		if n := nodes[i]; !seen[n] {
			seen[n], all, nodes = true, append(all, n), append(nodes, branches(n)...)
			if targets := dynamicTargets(n); len(targets) > 0 {
				nodes = append(append(nodes, targets...), c.anchored...)
			}
		}
	}
	return all
}

// compilePattern reads ECMAScript's dialect with the u flag, as JSON Schema asks.
// What is not valid there was written for Go or Python, as is (?P<name>…), or
// for JavaScript without the flag.
func (c *checker) compilePattern(source string) (jsonschema.Regexp, error) {
	re, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode, regexp2.OptionMaxBacktrackingStackSize(patternStack))
	if err != nil {
		if linear, err := regexp.Compile(source); err == nil {
			return linear, nil
		}
		if re, err = regexp2.Compile(source, regexp2.ECMAScript, regexp2.OptionMaxBacktrackingStackSize(patternStack)); err != nil {
			return nil, err
		}
	}
	re.MatchTimeout = patternTime
	return &pattern{re, c}, nil
}

type pattern struct {
	*regexp2.Regexp
	checker *checker
}

func (p *pattern) MatchString(text string) bool {
	start := time.Now()
	matched, err := p.Regexp.MatchString(text)
	if p.checker.matching -= time.Since(start); err != nil || p.checker.matching < 0 {
		panic(Errorf(InvalidArguments, "the pattern %s takes too much time or memory to match against %s", clip(p.String()), describe(text)).
			WithHint("send text that plainly fits the pattern, or less of it"))
	}
	return matched
}
