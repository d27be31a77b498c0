package server

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
)

func (c *client) upload(session, path string, data []byte) (*api.Result, error) {
	stream := must(c.UploadFile(c.t.Context()))
	_ = stream.Send(&api.UploadFileRequest{Session: session, Path: path}) // the reply says why a send failed
	for part := range slices.Chunk(data, 1<<20) {
		_ = stream.Send(&api.UploadFileRequest{Data: part})
	}
	reply, err := stream.CloseAndReceive()
	return reply.GetResult(), err
}

func (c *client) download(session, path string) (data []byte, result *api.Result) {
	stream := must(c.DownloadFile(c.t.Context(), &api.DownloadFileRequest{Session: session, Path: path}))
	for stream.Receive() {
		data, result = append(data, stream.Msg().GetData()...), stream.Msg().GetResult()
	}
	succeed(c.t, stream.Err())
	return data, result
}

func TestFilesTravelByteExact(t *testing.T) {
	c := start(t, anyCommand).as("bot", token.Agent)
	s := c.open(&api.CreateSessionRequest{})
	random := make([]byte, 9<<20+1)
	must(rand.NewChaCha8([32]byte{}).Read(random))
	for _, data := range [][]byte{random, random[:4<<20], nil, []byte("\ufeffcaf\xe9\r\n\x00")} {
		const path = "new folder/é.bin"
		if result := must(c.upload(s.Id, path, data)); !result.Ok || !bytes.Equal(must(os.ReadFile(filepath.Join(s.Workspace, path))), data) {
			t.Errorf("uploading %d bytes: %s", len(data), result.Text)
		}
		if got, result := c.download(s.Id, path); !result.Ok || !bytes.Equal(got, data) {
			t.Errorf("downloading %d bytes gave %d: %s", len(data), len(got), result.Text)
		}
	}
	if records := must(c.ListAuditRecords(t.Context(), &api.ListAuditRecordsRequest{Tool: "fs:*load"})).Records; len(records) != 8 {
		t.Errorf("8 transfers left %d records", len(records))
	}
}

func TestTransfersKeepToThePolicyAndTheRules(t *testing.T) {
	outside := filepath.Join(must(os.MkdirTemp("/var/tmp", "mitten-outside")), "file")
	defer os.RemoveAll(filepath.Dir(outside))
	succeed(t, os.WriteFile(outside, []byte(canary), 0o644))
	c := start(t, anyCommand+`
policy: {limits: {file_size: 1KiB}}
rules:
  - {tool: "fs:read_file", args: {path: "private/**"}, action: deny}
  - {tool: "fs:write_file", args: {path: "docs/**"}, action: ask}
`).as("bot", token.Approver)
	s := c.open(&api.CreateSessionRequest{})
	c.sh(s.Id, "mkdir private; echo x > private/a; echo old > kept; ln -s private/a alias; ln -s "+outside+" out")
	for path, code := range map[string]string{outside: "denied", "out": "denied", "private/a": "denied", "alias": "denied", "absent": "not_found"} {
		data, result := c.download(s.Id, path)
		if wantFailure(t, result, code, ""); len(data) > 0 {
			t.Errorf("%s gave %q", path, data)
		}
	}
	wantFailure(t, must(c.upload(s.Id, "out", []byte("x"))), "denied", "")
	wantFailure(t, must(c.upload(s.Id, "kept", make([]byte, 2000))), "limit_exceeded", "file_size")

	id := must(c.upload(s.Id, "docs/a", []byte("one"))).Error.ApprovalId
	must(c.SettleApproval(t.Context(), &api.SettleApprovalRequest{Id: id, Approve: true}))
	wantFailure(t, must(c.upload(s.Id, "docs/a", []byte("two"))), "approval_required", "")
	if result := must(c.upload(s.Id, "docs/a", []byte("one"))); !result.Ok {
		t.Errorf("the content that was approved: %s", result.Text)
	}

	ctx, cancel := context.WithCancel(t.Context())
	broken := must(c.UploadFile(ctx))
	succeed(t, broken.Send(&api.UploadFileRequest{Session: s.Id, Path: "kept", Data: []byte("half")}))
	c.sh(s.Id, "true")
	cancel()
	if data, _ := c.download(s.Id, "kept"); string(data) != "old\n" {
		t.Errorf("after a refused upload and a broken one, the file holds %q", data)
	}

	readOnly := start(t, `enabled_tools: ["fs:read_file"]`).as("bot", token.Agent)
	wantFailure(t, must(readOnly.upload("", "a", nil)), "unknown_tool", "fs:write_file")
}
