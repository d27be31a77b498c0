//go:build amd64 || arm64

package box

// checkGuards runs the keeper, under the lock. after is false when a call is about to start.
func (b *Box) checkGuards(after bool) ([]Denial, error) {
	thorough := !after && b.keeper.fresh // the first check follows straight on the plan
	if thorough {
		if err := b.Replaced(); err != nil {
			return nil, err
		}
	}
	return b.keeper.check(after || b.busy(), thorough)
}

// Replaced names a granted folder or file whose path now leads to another, or to none.
// The sandbox still has the old one, so it takes no more calls.
func (b *Box) Replaced() error { return b.plan.Replaced() }
