// Package cluster drives replicas of mitten-cluster as real processes, which clustertest starts.
package cluster
