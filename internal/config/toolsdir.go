package config

import "path/filepath"

// ToolsFolder returns tools_dir as an absolute path, or "" when it is not set.
func (c *Config) ToolsFolder() string {
	dir := c.ToolsDir
	if dir == "" {
		return ""
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(filepath.Dir(c.Path), dir)
	}
	if abs, err := filepath.Abs(dir); err == nil {
		return abs
	}
	return dir
}
