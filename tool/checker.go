package tool

import (
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/mitten/mitten/internal/display"
)

// Bounds on checking one call. A union that refers to itself takes steps exponential in the size of the input.
const (
	baseSteps     = 100_000
	stepsPerValue = 128
	maxSteps      = 16 << 20
	maxRepeated   = 100_000 // of those steps, each of which may leave a fault behind
	maxNested     = 20_000  // subschemas in use at once; dynamic references can form a loop
)

// checker is what the check of one value has left to spend, and where it is.
type checker struct {
	steps, repeats int
	visited        map[visit]bool
	matching       time.Duration
	// scope has the resource of each subschema in use, the outermost first.
	scope []*resource
}

// visit is a node, and the address of an object or array that it was applied to.
type visit struct {
	node  *node
	value uintptr
}

// evaluated holds the keys and indexes that some keyword has dealt with. It is nil where no unevaluated keyword asks.
type evaluated map[any]bool

// newChecker is for a value that holds size others.
func newChecker(size int) *checker {
	return &checker{steps: min(baseSteps+stepsPerValue*size, maxSteps), repeats: maxRepeated, matching: patternTime, visited: map[visit]bool{}}
}

// guard runs a check. One that meets a bound panics, since a mere fault would pass under "not".
func (c *checker) guard(check func() []fault) (found []fault, err error) {
	defer func() {
		p := recover()
		if spent, ok := p.(*Error); ok {
			err = spent
		} else if p != nil {
			err = Errorf(Internal, "checking the arguments panicked: %v", p)
		}
	}()
	return check(), nil
}

// spend counts a step for a value and for each of its members.
func (c *checker) spend(n *node, value any) {
	list, _ := value.([]any)
	object, _ := value.(map[string]any)
	cost := 1 + len(list) + len(object)
	c.steps -= cost
	if cost > 1 && n.referred {
		v := visit{n, reflect.ValueOf(value).Pointer()}
		if c.visited[v] {
			c.repeats -= cost
		}
		c.visited[v] = true
	}
	if c.steps < 0 || c.repeats < 0 || len(c.scope) > maxNested {
		panic(Errorf(LimitExceeded, "checking the arguments against the schema takes too many steps").WithHint("nest them less deeply, or send less at a time"))
	}
}

// apply returns what is wrong with a value, and stops looking once it has found enough. A nil node passes all.
func (c *checker) apply(n *node, value any, seen evaluated, enough int) []fault {
	if n == nil {
		return nil
	} else if n.never {
		return unless(false, func(name string) string { return name + " is not allowed" })
	}
	for _, check := range n.kinds {
		if found := check(c, value); found != nil {
			return found
		}
	}
	c.spend(n, value)
	c.scope = append(c.scope, n.resource)
	a := application{checker: c, node: n, seen: seen, enough: enough}
	// What a sibling has evaluated does not count here.
	asks := n.unevaluatedProperties != nil || n.unevaluatedItems != nil
	if asks {
		a.seen = evaluated{}
	}
	for _, check := range n.bounds {
		a.found = append(a.found, check(c, value)...)
	}
	a.inPlace(value)
	switch v := value.(type) {
	case map[string]any:
		a.object(v)
	case []any:
		a.array(v)
	}
	if asks && seen != nil {
		maps.Copy(seen, a.seen)
	}
	c.scope = c.scope[:len(c.scope)-1]
	return a.found
}

// An application is one node at work on one value.
type application struct {
	*checker
	*node
	seen   evaluated
	enough int
	found  []fault
}

func (a *application) done() bool { return len(a.found) >= a.enough }

func (a *application) refuse(format string, args ...any) {
	a.found = append(a.found, fault{word: func(name string) string { return name + fmt.Sprintf(format, args...) }})
}

// must applies a subschema that the value has to fit.
func (a *application) must(n *node, value any) {
	if !a.done() {
		a.found = append(a.found, a.apply(n, value, a.seen, a.enough-len(a.found))...)
	}
}

// try applies a subschema that the value need not fit. What it evaluated counts only if it does.
func (a *application) try(n *node, value any, enough int) []fault {
	if a.seen == nil {
		return a.apply(n, value, nil, enough)
	}
	seen := evaluated{}
	found := a.apply(n, value, seen, enough)
	if len(found) == 0 {
		maps.Copy(a.seen, seen)
	}
	return found
}

// below applies a subschema to the member with a key, or the item at an index.
func below[Step string | int](a *application, n *node, step Step, value any) {
	if n == nil || a.done() {
		return
	}
	if a.seen != nil {
		a.seen[step] = true
	}
	if found := a.apply(n, value, nil, a.enough-len(a.found)); len(found) > 0 {
		a.found = append(a.found, under(step, found)...)
	}
}

// inPlace applies the subschemas that are about the value itself.
func (a *application) inPlace(value any) {
	for _, ref := range a.refs {
		a.must(a.destination(ref), value)
	}
	for _, n := range a.allOf {
		a.must(n, value)
	}
	if a.done() {
		return
	}
	if a.not != nil && len(a.apply(a.not, value, nil, 1)) == 0 {
		a.refuse(" has a form that the schema forbids")
	}
	if a.when != nil {
		if len(a.try(a.when, value, 1)) == 0 {
			a.must(a.then, value)
		} else {
			a.must(a.orElse, value)
		}
	}
	// Each branch that fits adds to what is evaluated, so then the first does not settle it.
	if a.seen == nil {
		a.union(a.anyOf, value, 1)
	} else {
		a.union(a.anyOf, value, len(a.anyOf))
	}
	if a.union(a.oneOf, value, 2) > 1 {
		a.refuse(" fits several of the allowed forms, and must fit exactly one")
	}
}

func (a *application) destination(ref *reference) *node {
	for i := 0; ref.dynamic && i < len(a.scope); i++ {
		if n := a.scope[i].dynamic[ref.anchor]; n != nil {
			return n
		}
	}
	return ref.target
}

// union counts the branches that a value fits, up to most. It is a fault to fit none.
func (a *application) union(branches []*node, value any, most int) (fitting int) {
	var forms []fault
	for i := 0; i < len(branches) && fitting < most; i++ {
		enough := 1
		if i < maxFaults && fitting == 0 {
			enough = a.enough
		}
		if found := a.try(branches[i], value, enough); len(found) == 0 {
			fitting++
		} else if i < maxFaults {
			forms = append(forms, found...)
		}
	}
	if fitting == 0 && len(branches) > 0 {
		a.found = append(a.found, fault{forms: forms})
	}
	return fitting
}

func (a *application) object(object map[string]any) {
	for _, dependent := range a.dependentSchemas {
		if _, ok := object[dependent.name]; ok {
			a.must(dependent.node, object)
		}
	}
	for key, value := range object {
		if a.done() {
			return
		}
		if a.propertyNames != nil && len(a.apply(a.propertyNames, key, nil, 1)) > 0 {
			a.refuse(" may not have the key '%s'", clip(key))
		}
		known := a.properties[key] != nil
		below(a, a.properties[key], key, value)
		for _, p := range a.patternProperties {
			if a.matches(p.pattern, key) {
				known = true
				below(a, p.node, key, value)
			}
		}
		switch rest := a.additionalProperties; {
		case known:
		case rest != nil && rest.never:
			a.found = append(a.found, unknown(key, a.node.nearest))
		case rest != nil:
			below(a, rest, key, value)
		case a.unevaluatedProperties != nil && !a.seen[key]:
			below(a, a.unevaluatedProperties, key, value)
		}
	}
}

// nearest returns the declared key that a model may have meant, or "".
func (n *node) nearest(key string) string {
	declared := n.declared()
	if twin := twinOf(key, declared); twin != "" {
		return twin
	}
	return display.Nearest(clip(key), declared)
}

func (a *application) array(list []any) {
	contained := 0
	for i, item := range list {
		if a.done() {
			return
		}
		if a.contains != nil && len(a.apply(a.contains, item, nil, 1)) == 0 {
			if contained++; a.seen != nil && a.resource.draft >= draft2020 {
				a.seen[i] = true
			}
		}
		switch {
		case i < len(a.tuple):
			below(a, a.tuple[i], i, item)
		case a.items != nil:
			below(a, a.items, i, item)
		case a.unevaluatedItems != nil && !a.seen[i]:
			below(a, a.unevaluatedItems, i, item)
		}
	}
	if a.contains != nil && contained < a.minContains {
		a.refuse(" needs at least %d of its items to fit contains, and %d do", a.minContains, contained)
	} else if a.contains != nil && contained > a.maxContains {
		a.refuse(" may have at most %d of its items fit contains, and %d do", a.maxContains, contained)
	}
}
