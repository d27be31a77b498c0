// Package tree reads, compares, merges and writes folders in the form of an overlay's layers.
//
// It follows no link. Its callers run in a worker, since a sandbox or a stranger made what it reads.
package tree
