// Package plan turns a policy into the shape of a sandbox on this host: its
// mounts, Landlock rules and environment, and the paths to hide or protect.
//
// Nothing that a sandbox can write decides a grant: a link inside a writable
// path is never followed to a mount.
package plan

// HomeLabel ends the name of a link beside a home folder, which leads to its workspace.
const HomeLabel = ".workspace"
