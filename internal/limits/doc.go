// Package limits binds a sandbox's memory, processes and CPU. It uses cgroups
// beneath Mitten's own where it may make them, and a watchdog for the rest.
package limits
