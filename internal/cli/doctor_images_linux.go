//go:build amd64 || arm64

package cli

import (
	"errors"
	"fmt"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/volume"
)

// imageChecks says whether images work here, and with which users. Where they do not, only a config that names one fails.
func (s *setup) imageChecks() []box.Check {
	ids, kind := owners.Find(), box.KindOf(s.config.Isolation)
	var err error
	switch {
	case !kind.Mounts:
		err = hint.With(fmt.Errorf("isolation: %s has no mounts", kind.Name), "use the default isolation")
	case s.state == "":
		err = hint.With(errors.New("there is no state folder"), "choose one with --state")
	default:
		var trial *volume.Volume
		if trial, err = volume.Open(volume.Options{State: s.state, Base: &layer.Base{Owners: ids.Key()}}); err == nil {
			err = trial.Close()
		}
	}
	if err != nil {
		detail, fix := hint.Split(err)
		overlay := box.Check{Name: "overlay", Status: "weaker", Detail: "no images or checkpoints: " + detail, Fix: fix}
		if s.config.Image != "" {
			overlay.Status = "failed"
		}
		return []box.Check{overlay}
	}
	users := box.Check{Name: "image users", Status: "ok", Detail: fmt.Sprintf("real: %d users and groups", owners.Count)}
	if !ids.Real() {
		why, fix := hint.Split(ids.Lack)
		users.Status, users.Detail, users.Fix = "weaker", "root alone, and chown is faked: "+why, fix
	} else if !kind.Users {
		users.Status, users.Detail, users.Fix = "weaker", "root alone under isolation: "+kind.Name+", and chown is faked", "use the default isolation"
	}
	return []box.Check{{Name: "overlay", Status: "ok", Detail: "one mounts in the state folder, for images and checkpoints"}, users}
}
