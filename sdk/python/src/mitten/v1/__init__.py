"""The messages of the gRPC contract, as scripts/python-stubs generates them."""
