//go:build amd64 || arm64

package supervise

// checkGuards runs the keeper, under the lock. after is false when a call is about to start.
func (b *Box) checkGuards(after bool) ([]Denial, error) {
	return b.keeper.check(after || b.busy())
}
