package config

import (
	"cmp"
	"time"

	"github.com/mitten/mitten/internal/history"
)

// History says whether what calls replace is kept, and bounds it for each user. The oldest entries go first.
type History struct {
	// Enabled is on if it is nil.
	Enabled *bool `yaml:"enabled"`
	// MaxSize is 10GiB and MaxAge 14 days, if they are zero.
	MaxSize Size          `yaml:"max_size"`
	MaxAge  time.Duration `yaml:"max_age"`
}

// KeepsHistory reports whether new changes are kept.
func KeepsHistory(c *Config) bool { return c.History.Enabled == nil || *c.History.Enabled }

// HistoryIn returns the history in a state folder, under c's bounds.
func HistoryIn(c *Config, state string) *history.Store {
	return &history.Store{State: state, MaxSize: cmp.Or(int64(c.History.MaxSize), history.DefaultMaxSize), MaxAge: cmp.Or(c.History.MaxAge, history.DefaultMaxAge)}
}
