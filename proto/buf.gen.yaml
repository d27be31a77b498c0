# Run buf generate in this folder after changing the contract.
version: v2
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go]
    out: ..
    opt: module=github.com/mitten/mitten
  - local: [go, run, connectrpc.com/connect/cmd/protoc-gen-connect-go]
    out: ..
    opt: [module=github.com/mitten/mitten, package_suffix, simple]
