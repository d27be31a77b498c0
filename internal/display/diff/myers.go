package diff

// The search gives up on the shortest edit, and settles for a longer one that is
// as true, past maxDepth edits from either end. Once it has taken maxSteps, it
// looks only hastyDepth edits ahead, so its time then grows with the length alone.
const (
	maxDepth   = 4096
	hastyDepth = 16
	maxSteps   = 1 << 27
)

// search is Myers' algorithm in linear space.
type search struct {
	a, b           []int32
	removed, added []bool
	// ahead and behind hold how many lines of a each diagonal has passed, from the start and from the end.
	ahead, behind [2*maxDepth + 3]int
	steps         int
}

// shortestEdit marks the fewest lines whose removal makes a and b equal.
func shortestEdit(a, b []int32) (removed, added []bool) {
	s := &search{a: a, b: b, removed: make([]bool, len(a)), added: make([]bool, len(b))}
	s.mark(change{0, len(a), 0, len(b)})
	return s.removed, s.added
}

func (s *search) mark(c change) {
	for {
		for c.a < c.aEnd && c.b < c.bEnd && s.a[c.a] == s.b[c.b] {
			c.a, c.b = c.a+1, c.b+1
		}
		for c.a < c.aEnd && c.b < c.bEnd && s.a[c.aEnd-1] == s.b[c.bEnd-1] {
			c.aEnd, c.bEnd = c.aEnd-1, c.bEnd-1
		}
		if c.a == c.aEnd || c.b == c.bEnd {
			break
		}
		x, y := s.split(s.a[c.a:c.aEnd], s.b[c.b:c.bEnd])
		s.mark(change{c.a, c.a + x, c.b, c.b + y})
		c.a, c.b = c.a+x, c.b+y
	}
	for i := c.a; i < c.aEnd; i++ {
		s.removed[i] = true
	}
	for i := c.b; i < c.bEnd; i++ {
		s.added[i] = true
	}
}

// split returns a point midway along the edit. a and b differ in their first lines, and in their last.
func (s *search) split(a, b []int32) (x, y int) {
	const zero, unreached = maxDepth + 1, -1
	n, m, depth := len(a), len(b), maxDepth
	if s.steps > maxSteps {
		depth = hastyDepth
	}
	// enter returns where one more edit leads on diagonal k, on which x-y is k.
	enter := func(reach []int, k, d int) int {
		x := unreached
		if k < d && reach[zero+k+1] != unreached && reach[zero+k+1]-k <= m {
			x = reach[zero+k+1]
		}
		if k > -d && reach[zero+k-1] != unreached && reach[zero+k-1] < n {
			x = max(x, reach[zero+k-1]+1)
		}
		return x
	}
	// meets reports whether the search from the other end, after d edits, has come as far as x on diagonal k.
	meets := func(other []int, k, d, x int) bool {
		k = n - m - k
		return -d <= k && k <= d && (k+d)%2 == 0 && other[zero+k] != unreached && x+other[zero+k] >= n
	}
	s.ahead[zero], s.behind[zero] = 0, 0
	for d := 1; d <= depth; d++ {
		for k := d; k >= -d; k -= 2 {
			i := enter(s.ahead[:], k, d)
			for s.steps++; i != unreached && i < n && i-k < m && a[i] == b[i-k]; s.steps++ {
				i++
			}
			s.ahead[zero+k] = i
			if i != unreached && meets(s.behind[:], k, d-1, i) {
				return i, i - k
			} else if i != unreached && 2*i-k > x+y {
				x, y = i, i-k
			}
		}
		for k := -d; k <= d; k += 2 {
			i := enter(s.behind[:], k, d)
			for s.steps++; i != unreached && i < n && i-k < m && a[n-1-i] == b[m-1-i+k]; s.steps++ {
				i++
			}
			s.behind[zero+k] = i
			if i != unreached && meets(s.ahead[:], k, d, i) {
				return n - i, m - i + k
			}
		}
	}
	return x, y // as far as the search came from the start
}
