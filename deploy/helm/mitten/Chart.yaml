apiVersion: v2
name: mitten
description: A sandboxed tool runtime for AI agents, on PostgreSQL and an S3-compatible store
type: application
version: 0.1.0
kubeVersion: ">= 1.30.0-0"
