// Package backend says what a kind of isolation must provide, and holds what the kinds share.
package backend

import "github.com/mitten/mitten/internal/display/hint"

// Denial is one thing that the policy refused.
type Denial struct {
	// Kind is read, write, exec, hidden, protected, rule, history, spawn, syscall or network.
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// Hint says why, and names the setting that would allow it.
	Hint string `json:"hint"`
	// Shared says that another command may have been the one refused.
	Shared bool `json:"shared,omitempty"`
}

// Check is one line of a report on what this host enforces.
type Check struct {
	Name string `json:"name"`
	// Status is ok, weaker (enforced by a lesser means), failed, or refused (the policy asks for what cannot be had).
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// OK is a promise that holds.
func OK(name, detail string) Check { return Check{Name: name, Status: "ok", Detail: detail} }

// Weaker is a promise that holds by a lesser means, or only in part.
func Weaker(name, detail, fix string) Check { return Check{name, "weaker", detail, fix} }

// Failed is a step that this host cannot take.
func Failed(name string, err error) Check {
	check := Check{Name: name, Status: "failed"}
	check.Detail, check.Fix = hint.Split(err)
	return check
}

// Refused is a setting that a kind cannot enforce.
func Refused(name string, err error) Check {
	check := Failed(name, err)
	check.Status = "refused"
	return check
}
