//go:build amd64 || arm64

package box

// Environ returns the variables of a command that adds none and has no terminal. Do not change them.
func (b *Box) Environ() []string { return b.environment(Command{}) }
