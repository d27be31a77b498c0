// Package shortagetest makes a test's own process run out of descriptors.
package shortagetest
