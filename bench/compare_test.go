package main

import (
	"errors"
	"testing"
)

// costs samples the given figures in turn, and then fails.
func costs(figures ...float64) func() (float64, error) {
	return func() (cost float64, _ error) {
		if len(figures) == 0 {
			return 0, errors.New("it broke |\nbadly")
		}
		cost, figures = figures[0], figures[1:]
		return cost, nil
	}
}

func TestTableGivesMediansAndNamesPeersThatFail(t *testing.T) {
	sides := []*side{
		{sample: costs(900, 2, 1, 500, 3, 3)}, // the first of each is the warm-up
		{name: "slow", ratio: 0.5, sample: costs(0, 6, 6, 6, 6, 6)},
		{name: "quick", ratio: 1.3, sample: costs(0, 2, 2, 2, 2, 2)},
		{name: "rare", every: 4, sample: costs(1000, 2000)},
		{name: "broken", ratio: 2, sample: costs(1, 1)},
	}
	compare(t.Context(), sides, 5)
	want := `| job | 3.00 ms | slow: 6.00 ms | 0.500 | 0.5: met |
|  |  | quick: 2.00 ms | 1.50 | 1.3: **missed** |
|  |  | rare: 1500 ms | 0.00200 |  |
|  |  | broken: not measured (it broke badly) |  |  |
`
	if got := (measure{title: "job", unit: "ms"}).rows(sides); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestBackToBackCountsOnlyTheLastOfEachRun(t *testing.T) {
	sides := backToBack(func(*rig) []*side {
		return []*side{{sample: costs(9, 9, 9, 1, 9, 9, 9, 3)}, {name: "broken", sample: costs(1, 1)}}
	})(nil)
	compare(t.Context(), sides, 2)
	want := "| job | 2.00 ms | broken: not measured (it broke badly) |  |  |\n"
	if got := (measure{title: "job", unit: "ms"}).rows(sides); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
