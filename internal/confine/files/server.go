// Package files carries out the file tools' requests inside a sandbox's PID 1.
package files

import "context"

// Server serves file requests. Its roots are link-free absolute paths, folders
// or single files, as the sandbox sees them. It must not be copied or changed
// once it serves.
type Server struct {
	// Workspace is where relative paths start.
	Workspace string
	// Read and Write are the roots that requests may reach.
	Read, Write []string
	// Private roots are writable, and reached only by a path spelled from
	// them: a link or a ".." that lands there meant the host's folder.
	Private []string
	// Closed lists folders inside Private that exist only to lead to a grant.
	Closed []string
	// MaxFileSize bounds a file that a request writes. Zero means no bound.
	MaxFileSize int64
}

// Serve answers one request. data and replyData carry file bytes.
func (s *Server) Serve(ctx context.Context, request, data []byte) (reply, replyData []byte) {
	return []byte(`{"error":{"code":"failed","message":"unknown request"}}`), nil
}
