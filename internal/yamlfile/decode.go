package yamlfile

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/display"
)

// Decode fills what into points to from node. A struct's keys are its fields'
// yaml tags, and a field without a key in node keeps its value. Unlike the YAML
// library, Decode stops at an unknown key, names the nearest known one, and
// never takes a blank for a value: a blank is an empty list or block, a nil
// pointer, or an error.
//
// Types may implement [yaml.Unmarshaler] or [encoding.TextUnmarshaler]. Their
// errors get the line and the key added.
func Decode(node *yaml.Node, into any) error {
	// The node may come from a caller's own YAML decoder, and not from Parse.
	node, err := flatten(node)
	if err != nil {
		return err
	}
	return decode(node, reflect.ValueOf(into).Elem())
}

func decode(node *yaml.Node, v reflect.Value) error {
	switch target := v.Addr().Interface().(type) {
	case *yaml.Node:
		*target = *node
		return nil
	case yaml.Unmarshaler:
		return At(node, target.UnmarshalYAML(node))
	case encoding.TextUnmarshaler:
		if node.Kind != yaml.ScalarNode || IsNull(node) {
			return mismatch(node, "a single value")
		}
		return At(node, target.UnmarshalText([]byte(node.Value)))
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.SetZero()
		if IsNull(node) {
			return nil
		}
		v.Set(reflect.New(v.Type().Elem()))
		return decode(node, v.Elem())
	case reflect.Struct, reflect.Map:
		return decodeMapping(node, v)
	case reflect.Slice:
		return decodeList(node, v)
	case reflect.Interface:
		return At(node, node.Decode(v.Addr().Interface()))
	}
	return decodeScalar(node, v)
}

func decodeMapping(node *yaml.Node, v reflect.Value) error {
	if node.Kind != yaml.MappingNode && !IsNull(node) {
		return mismatch(node, "keys and their values, each as key: value")
	}
	if v.Kind() == reflect.Map {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for key, value := range Pairs(node) {
		slot, err := slotFor(v, key.Value)
		if err != nil {
			return At(key, err)
		}
		if err := decode(value, slot); err != nil {
			if placed, ok := errors.AsType[*lineError](err); ok {
				placed.keys = slices.Insert(placed.keys, 0, key.Value)
			}
			return err
		}
		if v.Kind() == reflect.Map {
			v.SetMapIndex(reflect.ValueOf(key.Value).Convert(v.Type().Key()), slot)
		}
	}
	return nil
}

// slotFor returns the place that holds key's value in a struct or a map.
func slotFor(v reflect.Value, key string) (reflect.Value, error) {
	if v.Kind() == reflect.Map {
		return reflect.New(v.Type().Elem()).Elem(), nil
	}
	var known []string
	for i := range v.NumField() {
		name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("yaml"), ",")
		if name == "" || name == "-" {
			continue
		}
		if name == key {
			return v.Field(i), nil
		}
		known = append(known, name)
	}
	if near := display.Nearest(key, known); near != "" {
		return reflect.Value{}, fmt.Errorf("unknown key %q; did you mean %q?", key, near)
	}
	return reflect.Value{}, fmt.Errorf("unknown key %q; the keys here are %s", key, strings.Join(known, ", "))
}

func decodeList(node *yaml.Node, v reflect.Value) error {
	if node.Kind != yaml.SequenceNode && !IsNull(node) {
		return mismatch(node, "a list, such as [a, b]")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := decode(item, v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// decodeScalar goes by the text and not by YAML's guess at its type, so that a
// folder may be called 2024 and a number may come from ${VAR}.
func decodeScalar(node *yaml.Node, v reflect.Value) error {
	if node.Kind != yaml.ScalarNode || IsNull(node) {
		return mismatch(node, "a single value")
	}
	switch {
	case v.Kind() == reflect.String:
		v.SetString(node.Value)
	case v.Kind() == reflect.Bool:
		word := strings.ToLower(node.Value)
		v.SetBool(word == "true" || word == "yes" || word == "on")
		if !v.Bool() && word != "false" && word != "no" && word != "off" {
			return mismatch(node, "true or false")
		}
	case v.CanInt():
		// Some exporters write 443.0. Further zeros stay an error: 1.000 may be a thousand.
		n, err := strconv.ParseInt(strings.TrimSuffix(node.Value, ".0"), 10, v.Type().Bits())
		if err != nil {
			return mismatch(node, "a whole number")
		}
		v.SetInt(n)
	case v.CanFloat():
		n, err := strconv.ParseFloat(node.Value, v.Type().Bits())
		if err != nil {
			return mismatch(node, "a number, such as 1.5")
		}
		v.SetFloat(n)
	default:
		return At(node, errors.New("cannot decode into a "+v.Type().String()))
	}
	return nil
}

func mismatch(node *yaml.Node, want string) error {
	got := fmt.Sprintf("%.60q", node.Value)
	switch {
	case node.Kind == yaml.SequenceNode:
		got = "a list"
	case node.Kind == yaml.MappingNode:
		got = "keys and values"
	case IsNull(node):
		got = "nothing"
	}
	return errorf(node.Line, "expected %s, but found %s", want, got)
}
