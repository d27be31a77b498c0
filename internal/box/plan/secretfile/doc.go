// Package secretfile finds the secret files of a workspace, such as .env, and
// decides which of them are hidden from a sandbox.
//
// A tracked file is part of the project and stays visible. But a sandbox can
// write the index, so the index alone never reveals a file: it must also hold
// the file's very content, or the file must be one that was visible before. A
// record outside the workspace remembers both answers, and a name once hidden
// stays hidden.
package secretfile
