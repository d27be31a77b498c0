//go:build !linux

package plan

import "github.com/mitten/mitten/policy"

// CheckHidden refuses nothing here, where no sandbox starts.
func CheckHidden(policy.Policy) error { return nil }

// Survey finds nothing here, where no sandbox starts.
func Survey(policy.Policy, string) (Found, error) { return Found{}, nil }
