// Package landlock is the kind of isolation for hosts with no user namespaces. Commands run among
// the host's own processes and paths. Landlock confines their files, and a broker checks the rest.
package landlock
