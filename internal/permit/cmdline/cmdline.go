// Package cmdline reads a bash command line, without running it, and lists the
// commands that it may run and the parts that hide one.
//
// It tells what a line says. It is no boundary: python, make and git each run
// any code, and only a sandbox confines them.
package cmdline

import (
	"path"
	"strings"
)

// Line is what a command line may do, whichever branches it takes.
type Line struct {
	// Commands holds each command with a literal name. One that runs another,
	// as in "timeout 5 git push", is followed by that other.
	Commands []Command
	// Doubts holds the parts that may run something that Commands lacks.
	Doubts []Doubt
}

// Command is one simple command.
type Command struct {
	// Name is what [Name] makes of Written.
	Name, Written string
	Args          []Word
	// Function says that Name is a function which the line has surely defined
	// by then. The commands of its body are listed too.
	Function bool
}

// Doubt is a part of a line whose effect cannot be told by reading it.
type Doubt struct {
	// Subject is the command, such as source, or the variable, such as PATH=,
	// that a person could choose to trust. It is empty when there is none.
	Subject string
	// Reason is a sentence that quotes the part.
	Reason string
	// Piped says that a shell reads its commands from standard input.
	Piped bool
}

// Bounds on the work that one line can cause.
const (
	// maxParsed counts the line and each string in it that is parsed again.
	maxParsed = 512 << 10
	// maxDepth counts wrappers and strings within strings.
	maxDepth = 16
)

// Parse reads a bash command line. env names the variables that are set for it.
func Parse(line string, env ...string) Line {
	r := newReader(env)
	r.script(line)
	return r.finish()
}

// Program reads a program and its arguments, which no shell will expand.
func Program(name string, args []string, env ...string) Line {
	r := newReader(env)
	words := append(make([]Word, 0, 1+len(args)), literal(name))
	for _, arg := range args {
		words = append(words, literal(arg))
	}
	r.command(words, false)
	return r.finish()
}

// Name drops the folder from a program in one of the system's own, so that
// /usr/bin/git is git. Any other path stays as it is: ./git may be anything.
func Name(program string) string {
	switch dir, base := path.Split(program); dir {
	case "/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/usr/local/sbin/":
		if base != "" {
			return base
		}
	}
	return program
}

// Steers reports whether a variable changes which code a command's name leads
// to, or makes bash or the loader run code of its own.
func Steers(name string) bool {
	switch name {
	case "PATH", "EXECIGNORE", "BASH_CMDS", "BASH_ALIASES", "BASH_LOADABLES_PATH",
		"BASH_ENV", "ENV", "SHELLOPTS", "BASHOPTS", "PS4", "GCONV_PATH":
		return true
	}
	return strings.HasPrefix(name, "LD_") || strings.HasPrefix(name, "BASH_FUNC_")
}
