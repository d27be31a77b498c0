package modelapi

import (
	"net/url"
	"strconv"
	"strings"
)

// Localize rewrites a schema's references as pointers from its root, the one
// form that every vendor follows, and removes the names that could then clash. A
// dynamic reference goes where it points in its own resource.
func Localize(root map[string]any) {
	l := localizer{places: map[string]string{}}
	base := &url.URL{Scheme: "https", Host: "mitten.invalid", Path: "/"}
	l.places[base.String()] = "#"
	l.walk(root, base, "#")
	for _, ref := range l.references {
		pointer := ""
		if strings.HasPrefix(ref.target.Fragment, "/") {
			pointer, ref.target.Fragment = ref.target.EscapedFragment(), ""
		}
		if place, ok := l.places[ref.target.String()]; ok {
			delete(ref.node, ref.keyword)
			ref.node["$ref"] = place + pointer
		}
	}
}

type localizer struct {
	// places maps the URLs of resources and anchors to their pointers.
	places     map[string]string
	references []schemaReference
}

type schemaReference struct {
	node    object
	keyword string
	target  *url.URL
}

func (l *localizer) walk(value any, base *url.URL, pointer string) {
	list, _ := value.([]any)
	for i, item := range list {
		l.walk(item, base, pointer+"/"+strconv.Itoa(i))
	}
	node, _ := value.(object)
	resolve := func(keyword, prefix string) *url.URL {
		text, ok := node[keyword].(string)
		if relative, err := url.Parse(prefix + text); ok && err == nil {
			resolved := base.ResolveReference(relative)
			resolved.Fragment = relative.Fragment // an empty one would keep the base's
			return resolved
		}
		return nil
	}
	for _, name := range [][2]string{{"$id", ""}, {"$anchor", "#"}, {"$dynamicAnchor", "#"}} {
		if named := resolve(name[0], name[1]); named != nil {
			l.places[named.String()] = pointer
			if named.Fragment == "" {
				base = named
			}
			// An anchor of the root's own resource clashes with nothing once the others are gone.
			if name[0] != "$anchor" || l.places[base.String()] != "#" {
				delete(node, name[0])
			}
		}
	}
	delete(node, "$recursiveAnchor")
	for _, keyword := range []string{"$recursiveRef", "$dynamicRef", "$ref"} {
		if target := resolve(keyword, ""); target != nil {
			l.references = append(l.references, schemaReference{node, keyword, target})
		}
	}
	escape := strings.NewReplacer("~", "~0", "/", "~1", "%", "%25", " ", "%20").Replace
	for key, child := range node {
		switch key {
		case "const", "enum", "default", "examples":
		case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies":
			named, _ := child.(object)
			for name, each := range named {
				l.walk(each, base, pointer+"/"+key+"/"+escape(name))
			}
		default:
			l.walk(child, base, pointer+"/"+escape(key))
		}
	}
}
