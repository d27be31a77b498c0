// Package secrets fetches the values of secrets on the host, and keeps the
// places that they come from out of a sandbox's reach.
//
// No error here holds a value, or anything that a secret's command printed.
package secrets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
)

const (
	// shortest is the least that can be replaced in output without garbling ordinary text.
	shortest = 8
	// longest is more than most servers take in one header.
	longest = 16 << 10
)

// Source says where a secret's value comes from, and where it may go. At most
// one of Env, File and Command is set; without any, Value is the value.
type Source struct {
	// Name is the variable that holds the placeholder in a sandbox.
	Name  string
	Hosts []policy.Destination

	Value string
	Env   string
	// File is an absolute path.
	File    string
	Command []string
	// Dir is the absolute folder at which Command's relative paths start.
	Dir string
}

// Given returns the Source of a value that a program already holds.
func Given(name, value string, hosts []string) (Source, error) {
	s := Source{Name: name, Value: value}
	if err := CheckName(name); err != nil {
		return s, fmt.Errorf("a secret's name: %w", err)
	}
	var err error
	if s.Hosts, err = ParseHosts(hosts); err == nil {
		s.Value, err = s.clean([]byte(value))
	}
	if err != nil {
		return s, fmt.Errorf("the secret %s: %w", name, err)
	}
	return s, nil
}

// Add returns list with more, each in place of any source of its name.
func Add(list []Source, more ...Source) []Source {
	for _, source := range more {
		list = append(slices.DeleteFunc(list, func(old Source) bool { return old.Name == source.Name }), source)
	}
	return list
}

// CheckVariable checks a variable's name. It does not repeat a bad one, which
// may be a value in the wrong place.
func CheckVariable(name string) error {
	if ok, _ := regexp.MatchString(`^[A-Za-z_]\w*$`, name); !ok {
		return errors.New("expected a variable's name, in letters, digits and _, such as API_TOKEN")
	}
	return nil
}

// CheckName checks the name of a secret.
func CheckName(name string) error {
	if slices.Contains([]string{"PATH", "HOME", "USER", "SHELL", "TERM", "PWD"}, name) {
		return fmt.Errorf("programs need %s as it is; choose another name, such as API_TOKEN", name)
	}
	return CheckVariable(name)
}

// ParseHosts reads the hosts that may receive a secret.
func ParseHosts(texts []string) ([]policy.Destination, error) {
	if len(texts) == 0 {
		return nil, errors.New("it has no hosts; list those that may receive it, as in hosts: [api.example.com]")
	}
	hosts := make([]policy.Destination, len(texts))
	for i, text := range texts {
		if text == "*" || text == "full" {
			return nil, errors.New("a secret cannot go to every host; name each one, as in hosts: [api.example.com]")
		}
		var err error
		if hosts[i], err = policy.ParseDestination(text); err != nil {
			return nil, err
		}
		if hosts[i].UDP {
			return nil, fmt.Errorf("%s: a secret travels in HTTP headers, over TCP; remove /udp", text)
		}
	}
	return hosts, nil
}

func (s Source) fetch(ctx context.Context, w writable) (string, error) {
	data, err := []byte(s.Value), error(nil)
	switch {
	case s.Env != "":
		data, err = readVariable(s.Env)
	case s.File != "":
		data, err = readFile(s.File, w)
	case s.Command != nil:
		data, err = s.command(w).run(ctx)
	}
	if err != nil {
		return "", err
	}
	return s.clean(data)
}

func readVariable(name string) ([]byte, error) {
	if value, ok := os.LookupEnv(name); ok {
		return []byte(value), nil
	}
	for _, entry := range os.Environ() {
		if other, value, _ := strings.Cut(entry, "="); value == name {
			return nil, fmt.Errorf("from_env holds the value of %s, not a name; write from_env: %[1]s, without ${…}", other)
		}
	}
	return nil, fmt.Errorf("the variable %s is not set; set it in the environment that starts Mitten", name)
}

func readFile(path string, w writable) ([]byte, error) {
	if err := w.checkLinks(path); err != nil {
		return nil, err
	}
	// Opening a named pipe would wait for a writer.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; name one that holds the value, or use from_command", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; check from_file", path, errors.Unwrap(err))
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, longest+1))
}

// clean takes away what editors and shells add to a value, and refuses one that cannot work.
func (s Source) clean(data []byte) (string, error) {
	if len(data) > longest {
		return "", errors.New("its value is over 16KiB, too long for a header; check that the source gives the token alone")
	}
	data, err := yamlfile.Text(data)
	if err != nil {
		return "", errors.New("its value is not text; give it as UTF-8, in the form that a header carries")
	}
	// HTTP drops the spaces around a header's value, so they cannot be part of one.
	value := strings.TrimSpace(string(data))
	switch {
	case value == "":
		return "", errors.New("its value is empty; check its source")
	case strings.ContainsAny(value, "\r\n"):
		return "", errors.New("its value has several lines, which a header cannot carry; give the token alone")
	case strings.ContainsFunc(value, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }):
		return "", errors.New("its value holds a control or invisible character, which a header cannot carry; give the token alone")
	case strings.HasPrefix(strings.TrimPrefix(value, "export "), s.Name+"="):
		return "", fmt.Errorf("its value starts with %s=; give the token alone", s.Name)
	case len(value) < shortest:
		return "", fmt.Errorf("its value is under %d bytes, too short to redact without garbling other text; use a longer one", shortest)
	}
	return value, nil
}
