// Package intercept joins a sandbox's network to the gateway.
//
// The sandbox has only a loopback device. A resolver on it answers each allowed
// name with an address of its own, and seccomp stops each connect call until the
// supervisor has seen it. A connection that the policy allows is made to one
// listener, at the relay address, and relayed from there. Any other call goes on in the
// empty network namespace, which stays the boundary: a program that changes the
// address after it was read gains nothing.
//
// A sandbox without a network namespace is served by [SocketProxy].
package intercept
