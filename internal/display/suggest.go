package display

import "strings"

// maxWord bounds the work spent on a word, which may come from a model.
const maxWord = 256

// Nearest returns the entry of known that is closest to word, or "" when none
// is near. Case and the choice of separator do not count as differences. Of
// equally near entries it returns the first in sorted order, so the answer
// does not depend on the order of known.
func Nearest(word string, known []string) string {
	if word == "" || len(word) > maxWord {
		return ""
	}
	w := fold(word)
	best, bestScore := "", 0
	for _, name := range known {
		s, near := score(w, fold(name))
		if near && (best == "" || s < bestScore || s == bestScore && name < best) {
			best, bestScore = name, s
		}
	}
	return best
}

// score ranks a slip of the fingers before a name with a part left off or added.
func score(word, name string) (int, bool) {
	a, b := []rune(word), []rune(name)
	d := distance(a, b)
	if d <= min(3, max(len(a), len(b))/3) {
		return d, true
	}
	if min(len(a), len(b)) >= 3 && (strings.Contains(name, word) || strings.Contains(word, name)) {
		return maxWord + d, true
	}
	return 0, false
}

func fold(s string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("-:. ", r) {
			return '_'
		}
		return r
	}, strings.ToLower(s))
}

// distance counts insertions, deletions, substitutions and swaps of neighbours.
func distance(a, b []rune) int {
	before, prev, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range prev {
		prev[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			cost := 1
			if a[i-1] == b[j-1] {
				cost = 0
			}
			row[j] = min(prev[j]+1, row[j-1]+1, prev[j-1]+cost)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], before[j-2]+1)
			}
		}
		before, prev, row = prev, row, before
	}
	return prev[len(b)]
}
