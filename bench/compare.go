package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// A measure is one job, done by Mitten and by its peers.
type measure struct {
	name, title string
	unit        string
	rounds      int
	// sides returns Mitten first.
	sides func(*rig) []*side
}

// A side is one program's way to do the job.
type side struct {
	name string
	// sample does the job once, checks the outcome, and returns the cost.
	sample func() (float64, error)
	// every makes a slow peer take part in only one round of so many.
	every int
	// Mitten aims for at most ratio times this peer's figure, or at most bound of its own.
	ratio, bound float64

	samples []float64
	err     error
}

// idleness is how long the machine rests before a call that follows a pause. By then threads sleep and caches are cold, as an agent finds them.
const idleness = 20 * time.Millisecond

// afterPause makes every side wait before each sample.
func afterPause(sides func(*rig) []*side) func(*rig) []*side {
	return preceded(sides, func(func() (float64, error)) error {
		time.Sleep(idleness)
		return nil
	})
}

// backToBack makes each sample follow others of its own side. It then pays for the work that they left behind, and for no peer's.
func backToBack(sides func(*rig) []*side) func(*rig) []*side {
	return preceded(sides, func(sample func() (float64, error)) (err error) {
		for i := 0; i < 3 && err == nil; i++ {
			_, err = sample()
		}
		return err
	})
}

func preceded(sides func(*rig) []*side, before func(sample func() (float64, error)) error) func(*rig) []*side {
	return func(r *rig) []*side {
		list := sides(r)
		for _, s := range list {
			sample := s.sample
			s.sample = func() (float64, error) {
				if err := before(sample); err != nil {
					return 0, err
				}
				return sample()
			}
		}
		return list
	}
}

// compare takes samples in shuffled rounds, so that no side always follows the
// same one, and a change in the machine's load falls on all. A side that fails drops out.
func compare(ctx context.Context, sides []*side, rounds int) {
	order, random := slices.Clone(sides), rand.New(rand.NewPCG(1, 2))
	for round := -(rounds + 5) / 10; round < rounds && ctx.Err() == nil; round++ { // those below 0 warm up
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		for _, s := range order {
			if s.err != nil || round%max(s.every, 1) != 0 {
				continue
			}
			var cost float64
			cost, s.err = s.sample()
			if round >= 0 {
				s.samples = append(s.samples, cost)
			}
		}
	}
}

// timed makes a sample, in milliseconds, of a job.
func timed(job func() error) func() (float64, error) {
	return func() (float64, error) {
		began := time.Now()
		err := job()
		return since(began), err
	}
}

func since(began time.Time) float64 { return time.Since(began).Seconds() * 1000 }

func (s *side) median() float64 {
	sorted := slices.Sorted(slices.Values(s.samples))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

const heading = "| Measure | Mitten | Peer | Ratio | Target |\n|---|---|---|---|---|\n"

// rows gives one line of the table to each peer.
func (m measure) rows(sides []*side) string {
	var out strings.Builder
	ours, title := sides[0], m.title
	figure := m.figure(ours)
	for i, peer := range sides[1:] {
		var ratio, target string
		if ours.err == nil && peer.err == nil {
			r := ours.median() / peer.median()
			if ratio = digits(r); peer.ratio > 0 {
				target = verdict(r, peer.ratio, "")
			}
		}
		if i == 0 && ours.err == nil && ours.bound > 0 {
			target = verdict(ours.median(), ours.bound, " "+m.unit)
		}
		fmt.Fprintf(&out, "| %s | %s | %s: %s | %s | %s |\n", title, figure, peer.name, m.figure(peer), ratio, target)
		title, figure = "", ""
	}
	return out.String()
}

func (m measure) figure(s *side) string {
	if s.err != nil {
		return fmt.Sprintf("not measured (%.300s)", strings.Join(strings.Fields(strings.ReplaceAll(s.err.Error(), "|", " ")), " "))
	}
	return digits(s.median()) + " " + m.unit
}

func verdict(got, most float64, unit string) string {
	if got <= most {
		return fmt.Sprintf("%g%s: met", most, unit)
	}
	return fmt.Sprintf("%g%s: **missed**", most, unit)
}

// digits keeps three digits, or all of a larger number, and uses no exponent.
func digits(x float64) string {
	if x >= 99.95 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%#.3g", x)
}

// failed gives a side the first error in setting it up.
func (s *side) failed(err error) *side {
	s.err = cmp.Or(s.err, err)
	return s
}

func (s *side) target(ratio float64) *side {
	s.ratio = ratio
	return s
}
