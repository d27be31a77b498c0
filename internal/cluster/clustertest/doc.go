// Package clustertest starts the parts of a cluster for tests, as real processes on loopback.
//
// Database and Objects share one PostgreSQL and one MinIO among the tests of a binary. A test that stops a server takes
// one of its own, from NewPostgres or NewMinIO. One that only needs a server to stall or vanish puts a Link before it.
// Start adds replicas of mitten-cluster. Everything ends with the test binary.
// scripts/test installs the servers; without them, tests skip.
package clustertest
