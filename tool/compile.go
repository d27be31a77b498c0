package tool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// schemaURL is what a schema's relative references start from. Nothing is there.
var schemaURL = url.URL{Scheme: "https", Host: "mitten.invalid", Path: "/"}

// compiled is a whole schema, ready to check values against.
type compiled struct {
	root *node
	// anchored are the nodes at which a dynamic reference may arrive.
	anchored []*node
}

// compiler turns a document into nodes. It keeps its first error, and goes on.
type compiler struct {
	compiled
	nodes     map[string]*node     // by pointer
	resources map[string]*resource // by URL
	// unresolved waits until every $id and anchor is known.
	unresolved []func() error
	err        error
}

// compile changes the document.
func compile(document map[string]any) (*compiled, error) {
	if err := new(dialect).settle(document, true); err != nil {
		return nil, err
	}
	if err := checkForm(document); err != nil {
		return nil, err
	}
	c := compileSound(document)
	followed := map[*node]bool{}
	for _, pointer := range slices.Sorted(maps.Keys(c.nodes)) {
		if c.err == nil {
			c.err = refuseLoops(c.nodes[pointer], followed)
		}
	}
	return &compiled{c.root, c.anchored}, c.err
}

// compileSound needs each keyword to have a value of the right form.
func compileSound(document map[string]any) *compiler {
	c := &compiler{nodes: map[string]*node{}, resources: map[string]*resource{}}
	c.root = c.node(document, "", c.addResource(&schemaURL, "", document, draft2020))
	for i := 0; i < len(c.unresolved) && c.err == nil; i++ {
		c.fail(c.unresolved[i]())
	}
	return c
}

func (c *compiler) fail(err error) { c.err = cmp.Or(c.err, err) }

func (c *compiler) addResource(at *url.URL, pointer string, document map[string]any, draft int) *resource {
	r := &resource{url: at, pointer: pointer, document: document, draft: draftOf(document, draft), anchors: map[string]*node{}, dynamic: map[string]*node{}}
	if other := c.resources[at.String()]; other != nil && other.pointer != pointer {
		c.fail(fmt.Errorf("two subschemas have the $id %q", relative(at.String())))
	}
	c.resources[at.String()] = r
	return r
}

// node compiles a subschema and those beneath it. It returns nil for a keyword that is absent.
func (c *compiler) node(value any, pointer string, in *resource) *node {
	if n := c.nodes[pointer]; n != nil || value == nil {
		return n
	}
	n := &node{pointer: pointer, resource: in, never: value == false}
	c.nodes[pointer] = n
	written, _ := value.(map[string]any)
	if ref := written["$ref"]; ref != nil && draftOf(written, in.draft) == draft7 {
		// That draft ignores all that stands beside a reference.
		written = map[string]any{"$ref": ref, "definitions": written["definitions"], "$defs": written["$defs"]}
	}
	c.identify(n, written)
	for _, key := range []string{"$ref", "$dynamicRef", "$recursiveRef"} {
		if text, ok := written[key].(string); ok {
			ref := new(reference)
			n.refs = append(n.refs, ref)
			c.unresolved = append(c.unresolved, func() error { return c.resolve(ref, key, text, n.resource) })
		}
	}
	c.addSubschemas(n, written)
	c.fail(n.addAssertions(written))
	return n
}

// identify records the names that references may know a node by.
func (c *compiler) identify(n *node, written map[string]any) {
	id, _ := written["$id"].(string)
	at, fragment, err := join(n.resource.url, id)
	if err != nil {
		c.fail(fmt.Errorf("$id %q is not a URL", clip(id)))
	} else if at != n.resource.url {
		n.resource = c.addResource(at, n.pointer, written, n.resource.draft)
	}
	anchor, _ := written["$anchor"].(string)
	dynamic, isDynamic := written["$dynamicAnchor"].(string)
	for _, name := range []string{fragment, anchor, dynamic} {
		if name == "" || name[0] == '/' {
			continue
		} else if other := n.resource.anchors[name]; other != nil && other != n {
			c.fail(fmt.Errorf("two subschemas have the anchor %q", clip(name)))
		}
		n.resource.anchors[name] = n
	}
	if isDynamic {
		n.resource.dynamic[dynamic] = n
	}
	recursive := written["$recursiveAnchor"] == true && n.pointer == n.resource.pointer
	if recursive {
		n.resource.dynamic[""] = n
	}
	if isDynamic || recursive {
		n.referred, c.anchored = true, append(c.anchored, n)
	}
}

func (c *compiler) addSubschemas(n *node, written map[string]any) {
	one := func(key string) *node {
		if written[key] == nil {
			return nil
		}
		return c.node(written[key], extend(n.pointer, key), n.resource)
	}
	list := func(key string) (nodes []*node) {
		items, _ := written[key].([]any)
		for i, item := range items {
			nodes = append(nodes, c.node(item, extend(n.pointer, key)+"/"+strconv.Itoa(i), n.resource))
		}
		return nodes
	}
	named := func(key string) (members []member) {
		object, _ := written[key].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(object)) {
			if _, names := object[name].([]any); !names { // which dependencies may hold
				members = append(members, member{name, c.node(object[name], extend(extend(n.pointer, key), name), n.resource)})
			}
		}
		return members
	}

	named("$defs")
	named("definitions")
	n.allOf, n.anyOf, n.oneOf, n.not = list("allOf"), list("anyOf"), list("oneOf"), one("not")
	if when, then, orElse := one("if"), one("then"), one("else"); when != nil {
		n.when, n.then, n.orElse = when, then, orElse
	}

	n.dependentSchemas = append(named("dependencies"), named("dependentSchemas")...)
	for _, property := range named("properties") {
		if n.properties == nil {
			n.properties = map[string]*node{}
		}
		n.properties[property.name] = property.node
	}
	for _, property := range named("patternProperties") {
		pattern, err := compilePattern(property.name)
		c.fail(err)
		n.patternProperties = append(n.patternProperties, patterned{pattern, property.node})
	}
	n.additionalProperties, n.propertyNames = one("additionalProperties"), one("propertyNames")

	// The drafts spell a tuple in two ways, and schemas mix them.
	if n.tuple = list("prefixItems"); !isList(written["items"]) {
		n.items = one("items")
	} else if n.tuple == nil {
		n.tuple = list("items")
	} else {
		c.fail(errors.New("items must be one schema where prefixItems is given"))
	}
	if rest := one("additionalItems"); n.items == nil && (n.tuple != nil || isList(written["items"])) {
		n.items = rest
	}
	n.contains, n.minContains, n.maxContains = one("contains"), count(written["minContains"], 1), count(written["maxContains"], math.MaxInt)
	n.unevaluatedProperties, n.unevaluatedItems = one("unevaluatedProperties"), one("unevaluatedItems")
}

func isList(value any) bool {
	_, ok := value.([]any)
	return ok
}

func (c *compiler) resolve(ref *reference, key, text string, from *resource) error {
	at, fragment, err := join(from.url, text)
	if err != nil {
		return fmt.Errorf("%s %q is not a URL", key, clip(text))
	}
	in := c.resources[at.String()]
	switch {
	case in == nil && namesDraft(at):
		ref.target = schemaForm().nodes[fragment]
	case in == nil:
		return fmt.Errorf("$ref %q does not point into this schema, and nothing is loaded from elsewhere: put it under #/$defs", relative(at.String()))
	case fragment != "" && fragment[0] != '/':
		ref.target = in.anchors[fragment]
	default:
		if ref.target, err = c.follow(in, fragment); err != nil {
			return err
		}
	}
	if ref.target == nil {
		return fmt.Errorf("$ref %q does not point at anything in this schema: below an $id, # means the subschema with that $id", relative(at.String()+"#"+fragment))
	}
	if in != nil {
		ref.target.referred = true
		ref.anchor, ref.dynamic = fragment, key != "$ref" && in.dynamic[fragment] == ref.target && (key == "$recursiveRef") == (fragment == "")
	}
	return nil
}

// follow returns what a JSON pointer leads to, or nil. Under an unknown keyword, that has not been compiled yet.
func (c *compiler) follow(in *resource, fragment string) (*node, error) {
	value, pointer := in.document, in.pointer
	for _, step := range strings.Split(fragment, "/")[1:] {
		step = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		object, _ := value.(map[string]any)
		list, _ := value.([]any)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			value, step = list[i], strconv.Itoa(i)
		} else {
			value = object[step]
		}
		if pointer = extend(pointer, step); c.nodes[pointer] != nil {
			in = c.nodes[pointer].resource
		}
	}
	if value != nil && c.nodes[pointer] == nil {
		if err := checkForm(value); err != nil {
			return nil, fmt.Errorf("at %q: %w", clip("#"+pointer), err)
		}
	}
	return c.node(value, pointer, in), nil
}

// join resolves a reference or an $id. It returns base itself for one that is only a fragment.
func join(base *url.URL, text string) (at *url.URL, fragment string, err error) {
	text, fragment, _ = strings.Cut(text, "#")
	if plain, err := url.PathUnescape(fragment); err == nil {
		fragment = plain
	}
	if text == "" {
		return base, fragment, nil
	}
	at, err = base.Parse(text)
	return at, fragment, err
}

func relative(address string) string { return clip(strings.TrimPrefix(address, schemaURL.String())) }

// extend adds a key to a JSON pointer.
func extend(pointer, key string) string {
	return pointer + "/" + strings.ReplaceAll(strings.ReplaceAll(key, "~", "~0"), "/", "~1")
}

// refuseLoops finds references that lead back to themselves and consume no
// input, which no value can satisfy. done is false for the nodes being followed.
func refuseLoops(n *node, done map[*node]bool) error {
	if finished, seen := done[n]; finished {
		return nil
	} else if seen {
		return fmt.Errorf("$ref %q leads back to itself", clip("#"+n.pointer))
	}
	done[n] = false
	for _, branch := range n.branches() {
		if err := refuseLoops(branch, done); err != nil {
			return err
		}
	}
	done[n] = true
	return nil
}
