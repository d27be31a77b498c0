// Package mux carries byte streams beside the messages of a wire connection,
// for a sandbox with which no descriptor can be shared.
//
// Each stream has a window of its own, so one that nobody reads holds up
// nothing else, and costs its receiver a bounded amount of memory. Frames and
// messages keep their order: a command's output arrives before the news of its
// exit. That, and a reset that differs from a close, is what a general
// multiplexer would not give.
package mux
