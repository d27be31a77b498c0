// Package limits binds a sandbox's memory, processes and CPU. It uses cgroups
// where it may make them or systemd lends it one, and a watchdog for the rest.
package limits
