package tool

import (
	"maps"
	"net/url"
	"slices"
)

// A node is one subschema, compiled. It never changes afterwards, so calls share it.
type node struct {
	pointer  string
	resource *resource

	// never is the schema false.
	never bool
	// kinds are type, const and enum. A value that fails one is not checked further.
	kinds, bounds []assertion

	refs                 []*reference
	allOf, anyOf, oneOf  []*node
	not                  *node
	when, then, orElse   *node
	dependentSchemas     []member
	properties           map[string]*node
	patternProperties    []patterned
	additionalProperties *node
	propertyNames        *node
	// tuple holds for an array's first items, and items for the rest.
	tuple                    []*node
	items, contains          *node
	minContains, maxContains int

	unevaluatedProperties, unevaluatedItems *node

	// referred says that a reference may lead here.
	referred bool
}

type member struct {
	name string
	*node
}

type patterned struct {
	pattern matcher
	*node
}

// A resource is the root, or a subschema with an $id. References beneath it start from its URL.
type resource struct {
	url      *url.URL
	pointer  string
	document any
	draft    int
	anchors  map[string]*node
	// dynamic holds each $dynamicAnchor by name, and a $recursiveAnchor as "".
	dynamic map[string]*node
}

// A reference is a $ref, a $dynamicRef or a $recursiveRef.
type reference struct {
	target *node
	// dynamic says that the outermost resource in use that has anchor replaces the target.
	dynamic bool
	anchor  string
}

// branches lists the subschemas that apply to the same value as n, whatever the dynamic scope.
func (n *node) branches() []*node {
	all := slices.Concat(n.allOf, n.anyOf, n.oneOf, present(n.not, n.when, n.then, n.orElse))
	for _, dependent := range n.dependentSchemas {
		all = append(all, dependent.node)
	}
	for _, ref := range n.refs {
		if !ref.dynamic {
			all = append(all, ref.target)
		}
	}
	return all
}

func (n *node) declared() []string { return slices.Sorted(maps.Keys(n.properties)) }

func present(nodes ...*node) []*node {
	return slices.DeleteFunc(nodes, func(n *node) bool { return n == nil })
}
