//go:build !linux

package fileops

import "context"

func (s *Server) perform(context.Context, Request, []byte) (Reply, []byte, error) {
	return Reply{}, nil, failure(Failed, "the file tools need Linux")
}
