package scope

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// A Provider adds tools that each session has for itself, such as those of MCP servers.
type Provider interface {
	// Code lists the paths that no sandbox may change, and SecretNames the secrets that its tools use.
	Code() []string
	SecretNames() []string
	// Families lists the prefixes that its tools' names will have before the colon.
	Families() []string
	// Provide registers what it can at once. If there is more, it returns a
	// function that loads the rest and returns in bounded time. That runs when
	// the session's tools are first needed. ctx ends with the session.
	Provide(ctx context.Context, s *Scope, tools *tool.Registry) (load func())
}

// Confinement is the sandbox of one tool or server.
type Confinement struct {
	// Name tells it from the session's others. No two names share a home folder.
	Name   string
	Policy policy.Policy
	// Program tells a program that the user configured from others of its name, and lets
	// its home folder outlast changes of its policy. What a model wrote has none.
	Program string
	// Secrets names those of the config that it may use.
	Secrets []string
	// Isolation is its kind of sandbox. Empty means the session's.
	Isolation string
	// Image is its root file system. Empty means the host's system, or for what a model wrote, the session's image.
	// ImageID, if set, is what that must still be.
	Image, ImageID string
	// Unaware leaves out $MITTEN_WORKSPACE.
	Unaware bool
	// Created says that a model wrote it.
	Created bool
}

// Confine notes that a tool runs in a sandbox of its own. A call can begin as soon as the
// tool is registered, so this comes first. undo is for a name that proves to be another's.
func (s *Scope) Confine(tool string, c Confinement) (undo func()) {
	before, _ := s.confined.Swap(tool, &c)
	return func() { s.confined.CompareAndSwap(tool, &c, before) }
}

// Confinement returns what [Scope.Confine] noted for a tool, or nil.
func (s *Scope) Confinement(tool string) *Confinement {
	noted, _ := s.confined.Load(tool)
	c, _ := noted.(*Confinement)
	return c
}

// maxWarm is how many such sandboxes a session keeps before it closes idle ones.
const maxWarm = 32

type side struct {
	used time.Time // guarded by the scope's lock

	mu          sync.Mutex
	confinement Confinement
	box         *box.Box
	// root is its copy of an image, if it has one. It is read without the lock.
	root atomic.Pointer[volume.Volume]
}

// close needs the slot's lock. What it fails to remove, the next run sweeps away.
func (slot *side) close() {
	if slot.box != nil {
		_ = slot.box.Close()
	}
	if root := slot.root.Swap(nil); root != nil {
		_ = root.Close()
	}
	slot.box = nil
}

// BoxFor returns a tool's own sandbox. It starts one on first use, and again
// after one has died, a granted path was replaced or the confinement has changed.
// The session closes it, and so may the caller. Its errors are of type *tool.Error.
func (s *Scope) BoxFor(ctx context.Context, c Confinement) (*box.Box, error) {
	if s.options.LoweredBy(c.Isolation) {
		return nil, tool.Errorf(tool.Unavailable, "%s asks for isolation: %s, which is weaker than the runtime's %s", c.Name, c.Isolation, s.options.Isolation).
			WithHint("remove its isolation key")
	}
	granted, withheld, err := s.secretsFor(ctx, c)
	if err != nil {
		return nil, err
	}
	slot := s.side(c.Name)
	if slot == nil {
		return nil, errClosed
	}
	slot.mu.Lock()
	defer slot.mu.Unlock()
	if slot.box != nil && alive(slot.box) && slot.box.Replaced() == nil && reflect.DeepEqual(slot.confinement, c) {
		return slot.box, nil
	}
	slot.close()
	p, _ := s.Secrets.Confine(c.Policy) // its warnings are about the session's own network
	s.mu.Lock()
	options := s.options
	s.mu.Unlock()
	options.Isolation, options.Output = cmp.Or(c.Isolation, options.Isolation), ""
	if err := s.placeFiles(ctx, c, &options); err != nil {
		return nil, err
	}
	slot.root.Store(options.Volume)
	hidden, err := s.hiddenInWorkspace(ctx, options)
	if err != nil {
		slot.close()
		return nil, err
	}
	p.HiddenPaths = slices.Concat(p.HiddenPaths, hidden)
	options.Name, options.Program, options.Secrets, options.Withheld = c.Name, c.Program, granted, withheld
	if slot.box, err = box.Start(ctx, p, options); err != nil {
		slot.close()
		return nil, tool.Errorf(tool.Unavailable, "%s: %v", c.Name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		slot.close()
		return nil, errClosed
	}
	slot.confinement = c
	s.logNotices(slot.box)
	return slot.box, nil
}

// GatewayFor returns a way out under a tool's own policy, which the caller must close.
func (s *Scope) GatewayFor(ctx context.Context, c Confinement) (*gateway.Gateway, []gateway.Secret, error) {
	granted, _, err := s.secretsFor(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	g, err := gateway.New(gateway.Options{Network: c.Policy.Network, Hosts: c.Policy.Hosts, Secrets: granted, Owner: s.options.Owner})
	return g, granted, err
}

func (s *Scope) secretsFor(ctx context.Context, c Confinement) (granted, withheld []gateway.Secret, err error) {
	all, err := s.Resolve(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range c.Secrets {
		if !slices.ContainsFunc(all, func(secret gateway.Secret) bool { return secret.Name == name }) {
			return nil, nil, tool.Errorf(tool.Unavailable, "%s: there is no secret named %s", c.Name, name).WithHint("define it under secrets in the config")
		}
	}
	for _, secret := range all {
		if slices.Contains(c.Secrets, secret.Name) {
			granted = append(granted, secret)
		} else {
			withheld = append(withheld, secret)
		}
	}
	return granted, withheld, nil
}

// side returns a name's slot, or nil once the session is closed.
func (s *Scope) side(name string) *side {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if s.sides[name] == nil {
		s.sides[name] = &side{}
	}
	s.sides[name].used = time.Now()
	s.trimSides()
	return s.sides[name]
}

// trimSides closes the idle sandbox that was used longest ago, if there are too many.
func (s *Scope) trimSides() {
	var oldest *side
	warm := 0
	for _, slot := range s.sides {
		if !slot.mu.TryLock() {
			continue // it is starting
		}
		if slot.box != nil && alive(slot.box) {
			// One that was just handed out may be about to run something.
			if warm++; slot.box.Idle() && time.Since(slot.used) > time.Second && (oldest == nil || slot.used.Before(oldest.used)) {
				oldest = slot
			}
		}
		slot.mu.Unlock()
	}
	if warm > maxWarm && oldest != nil && oldest.mu.TryLock() {
		defer oldest.mu.Unlock()
		oldest.close()
	}
}

// AdoptStrays lists, as jobs, what has been left running in any of the session's
// sandboxes, and returns what was not listed before. With own set it looks only
// at tools' own sandboxes.
func (s *Scope) AdoptStrays(own bool) (left []jobs.Left) {
	for _, sb := range s.boxes(own) {
		_, fresh := s.Jobs.Adopt(sb, sb.Strays())
		left = append(left, fresh...)
	}
	return left
}

func (s *Scope) boxes(own bool) (boxes []*box.Box) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.box != nil && !own {
		boxes = append(boxes, s.box)
	}
	for _, slot := range s.sides {
		if slot.mu.TryLock() { // one that is starting has no strays
			if slot.box != nil {
				boxes = append(boxes, slot.box)
			}
			slot.mu.Unlock()
		}
	}
	return boxes
}

// closeSides runs once no more can be added.
func (s *Scope) closeSides() {
	var closing sync.WaitGroup
	for _, slot := range s.sides {
		closing.Go(func() {
			slot.mu.Lock()
			defer slot.mu.Unlock()
			slot.close()
		})
	}
	closing.Wait()
}

func alive(sb *box.Box) bool {
	select {
	case <-sb.Done():
		return false
	default:
		return true
	}
}
