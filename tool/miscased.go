package tool

import (
	"maps"
	"slices"
	"strings"
)

// miscased finds keys that differ from a declared one only in case: the
// schema would pass them by, and encoding/json would then fill the declared field from them.
func (c *compiled) miscased(value any, nodes []*node) (found []fault) {
	object, _ := value.(map[string]any)
	list, _ := value.([]any)
	if len(object)+len(list) == 0 || len(nodes) == 0 {
		return nil
	}
	nodes = c.withBranches(nodes)
	var declared []string
	for _, n := range nodes {
		declared = slices.AppendSeq(declared, maps.Keys(n.properties))
	}
	slices.Sort(declared)
	for key, member := range object {
		if len(found) >= maxWorded {
			break
		} else if twin := twinOf(key, declared); twin != "" && !slices.Contains(declared, key) {
			found = append(found, unknown(key, func(string) string { return twin }))
			continue
		}
		var inner []*node
		for _, n := range nodes {
			for _, p := range n.patternProperties {
				inner = append(inner, p.node)
			}
			if n.properties[key] != nil {
				inner = append(inner, n.properties[key])
			} else {
				inner = append(inner, present(n.additionalProperties, n.unevaluatedProperties)...)
			}
		}
		found = append(found, under(key, c.miscased(member, inner))...)
	}
	for i := 0; i < len(list) && len(found) < maxWorded; i++ {
		var inner []*node
		for _, n := range nodes {
			if i < len(n.tuple) {
				inner = append(inner, present(n.contains, n.tuple[i])...)
			} else {
				inner = append(inner, present(n.contains, n.items, n.unevaluatedItems)...)
			}
		}
		found = append(found, under(i, c.miscased(list[i], inner))...)
	}
	return found
}

// withBranches returns the nodes and all that may apply to the same value through them.
func (c *compiled) withBranches(nodes []*node) (all []*node) {
	seen := map[*node]bool{}
	for i := 0; i < len(nodes); i++ {
		if n := nodes[i]; !seen[n] {
			seen[n], all, nodes = true, append(all, n), append(nodes, n.branches()...)
			if slices.ContainsFunc(n.refs, func(ref *reference) bool { return ref.dynamic }) {
				nodes = append(nodes, c.anchored...)
			}
		}
	}
	return all
}

// twinOf returns the first name that equals key but for case, or "".
func twinOf(key string, names []string) string {
	if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) }); i >= 0 {
		return names[i]
	}
	return ""
}
