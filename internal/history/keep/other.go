//go:build !linux

package keep

// No Keeper exists here. The type lets the rest of Mitten compile.
type Keeper struct{}
