package store

import "context"

// Shared is the state that one machine keeps in plain files, and a cluster in its database.
type Shared interface {
	Tools
	Documents
}

// Tools keeps what tools:create has made.
type Tools interface {
	// ToolsVersion is cheap, and differs whenever a user's tools do. It is empty while there are none.
	ToolsVersion(ctx context.Context, user string) (string, error)
	// CreatedTools lists a user's, by name.
	CreatedTools(ctx context.Context, user string) ([]Tool, error)
	// SaveTool adds a tool, or replaces all files of the one with its name.
	SaveTool(ctx context.Context, user string, t Tool) error
	// RemoveTool deletes a tool, or returns [ErrNotFound].
	RemoveTool(ctx context.Context, user, name string) error
}

// Tool is a created tool.
type Tool struct {
	Name string
	// Files holds the content of each file in its folder, by name.
	Files map[string][]byte
}

// Documents keeps small records, each of which is read and replaced whole.
type Documents interface {
	// ReadDocument returns nil if there is none.
	ReadDocument(ctx context.Context, d Document) ([]byte, error)
	// UpdateDocument replaces a document with what change returns, where nil stands for none. No other
	// update of it, in any process, overlaps. Once change has succeeded, its result is kept even if ctx has ended.
	// An error of change's own comes back as it is.
	UpdateDocument(ctx context.Context, d Document, change func(old []byte) ([]byte, error)) error
	// LocateDocument tells a person where it is.
	LocateDocument(d Document) string
}

// Document names one. Its Name is fit to be a file's.
type Document struct{ Kind, Name string }

// The kinds of document.
const (
	// Pins are the definitions of one MCP server's tools.
	Pins = "mcp"
	// Logins are the tokens of one remote MCP server.
	Logins = "logins"
	// Imports say what has been moved in from a single server.
	Imports = "imports"
)
