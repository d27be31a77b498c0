package main

import (
	"context"
	"errors"
	"slices"

	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/session"
)

// A part adds one thing to a server's options, if the config asks for it. stop may be nil.
type part func(ctx context.Context, o *server.Options, runtime *session.Options) (stop func() error, err error)

// serve starts the parts in order, and stops them in reverse.
func serve(ctx context.Context, o *server.Options, runtime *session.Options) (func() error, error) {
	parts := []part{
		offerSignIn,
		useObjects,
		joinCluster,
		exportTraces,
	}
	var stops []func() error
	stopAll := func() (err error) {
		for _, stop := range slices.Backward(stops) {
			err = errors.Join(err, stop())
		}
		return err
	}
	for _, start := range parts {
		stop, err := start(ctx, o, runtime)
		if err != nil {
			return nil, errors.Join(err, stopAll())
		} else if stop != nil {
			stops = append(stops, stop)
		}
	}
	return stopAll, nil
}
