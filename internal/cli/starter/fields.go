package starter

import (
	"fmt"
	"maps"
)

// fields hands out the keys of one server. What is left at the end was not
// understood, and err is the first value of a wrong type.
type fields struct {
	left object
	err  error
}

func newFields(o object) *fields { return &fields{left: maps.Clone(o)} }

// take removes and returns the first of the keys that has a value.
func (f *fields) take(keys []string) (string, any) {
	for _, key := range keys {
		value := f.left[key]
		delete(f.left, key)
		if value != nil {
			return key, value
		}
	}
	return "", nil
}

func (f *fields) expected(key, what string) {
	if f.err == nil {
		f.err = fmt.Errorf("%s has the wrong type; write it as %s", label(key), what)
	}
}

func (f *fields) scalar(key string, value any) string {
	switch value.(type) {
	case nil, object, []any:
		f.expected(key, "a string")
		return ""
	}
	return fmt.Sprint(value)
}

func (f *fields) text(keys ...string) string {
	key, value := f.take(keys)
	if value == nil {
		return ""
	}
	return f.scalar(key, value)
}

// is reports whether a switch is given and has that setting.
func (f *fields) is(key string, setting bool) bool {
	_, value := f.take([]string{key})
	if _, ok := value.(bool); !ok && value != nil {
		f.expected(key, "true or false, without quotes")
	}
	return value == setting
}

// list returns nil only when none of the keys is given.
func (f *fields) list(keys ...string) []string {
	key, value := f.take(keys)
	items, ok := value.([]any)
	if !ok {
		if value != nil {
			f.expected(key, "a list of strings")
		}
		return nil
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = f.scalar(fmt.Sprintf("%s[%d]", key, i), item)
	}
	return texts
}

// table counts a null among what is left: to VS Code, it unsets the variable.
func (f *fields) table(keys ...string) map[string]string {
	key, value := f.take(keys)
	members, ok := value.(object)
	if !ok && value != nil {
		f.expected(key, "names with their values")
	}
	texts := map[string]string{}
	for _, name := range sortedKeys(members) {
		if members[name] == nil {
			f.left[key+"."+name] = nil
			continue
		}
		texts[name] = f.scalar(key+"."+name, members[name])
	}
	return texts
}
