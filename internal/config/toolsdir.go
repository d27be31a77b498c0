package config

import "path/filepath"

// ToolsFolder returns tools_dir as an absolute path, or "" when it is not set.
func (c *Config) ToolsFolder() string {
	if c.ToolsDir == "" {
		return ""
	}
	return filepath.Clean(c.absolute(c.ToolsDir))
}
