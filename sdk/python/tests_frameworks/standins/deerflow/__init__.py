"""Stand-ins of our own for the few names of DeerFlow that the provider uses."""
