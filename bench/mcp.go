package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// program is a running child that speaks in lines. As an MCP client it does
// next to nothing, so that the time is the server's.
type program struct {
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	said   *os.File
	lastID int
}

// launch starts a program that lasts until the next release.
func (r *rig) launch(dir string, args ...string) (p *program, err error) {
	p = &program{cmd: r.command(dir, args...)}
	if p.said, err = os.CreateTemp(r.dir, "stderr"); err != nil {
		return nil, err
	}
	defer p.said.Close()
	p.cmd.Stderr = p.said
	if p.in, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.out = bufio.NewReaderSize(out, 64<<10)
	if err = p.cmd.Start(); err == nil {
		r.started = append(r.started, p.stop)
	}
	return p, err
}

// stop closes the program's input, which is its cue to exit.
func (p *program) stop() {
	p.in.Close()
	defer time.AfterFunc(10*time.Second, func() { _ = p.cmd.Process.Kill() }).Stop()
	_ = p.cmd.Wait() // its work is measured already
}

func (p *program) line() ([]byte, error) {
	line, err := p.out.ReadBytes('\n')
	if err != nil {
		return nil, p.ended()
	}
	return line, nil
}

func (p *program) ended() error {
	said, _ := os.ReadFile(p.said.Name()) // it may have said nothing
	return fmt.Errorf("it ended early: %s", said[max(0, len(said)-200):])
}

// request returns the milliseconds until the reply's last byte, and then decodes the result.
func (p *program) request(method string, params, result any) (float64, error) {
	p.lastID++
	message, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": p.lastID, "method": method, "params": params})
	if err != nil {
		return 0, err
	}
	message = append(message, '\n')
	began := time.Now()
	if _, err := p.in.Write(message); err != nil {
		return 0, p.ended()
	}
	for {
		line, err := p.line()
		took := since(began)
		var reply struct {
			ID            int
			Result, Error json.RawMessage
		}
		switch err = errors.Join(err, json.Unmarshal(line, &reply)); {
		case err != nil:
			return 0, err
		case reply.Error != nil:
			return 0, fmt.Errorf("%s: %s", method, reply.Error)
		case reply.ID == p.lastID:
			return took, json.Unmarshal(reply.Result, result)
		}
	}
}

// server is the command line of Mitten's MCP server. An earlier one could not open the state of a later.
func (r *rig) server(binary string) []string {
	if binary == r.before {
		return []string{binary, "mcp", "--state", r.path("state-before")}
	}
	return []string{binary, "mcp"}
}

// connect starts an MCP server that lasts as long as the measure.
func (r *rig) connect(dir string, args ...string) (*program, error) {
	p, err := r.launch(dir, args...)
	if err != nil {
		return nil, err
	}
	var result struct{ ProtocolVersion string }
	if _, err := p.request("initialize", map[string]any{
		"protocolVersion": "2025-06-18", "capabilities": struct{}{}, "clientInfo": map[string]string{"name": "bench", "version": "1"},
	}, &result); err != nil {
		return p, err
	}
	_, err = io.WriteString(p.in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	return p, err
}

// outcome is what the measures check of a tool's structured result.
type outcome struct {
	Content  string
	ExitCode *int `json:"exit_code"`
	Matches  []json.RawMessage
}

func exitedWell(o outcome) bool { return o.ExitCode != nil && *o.ExitCode == 0 }

// call returns the time of a call whose outcome is right.
func (p *program) call(tool string, args map[string]any, right func(outcome) bool) (float64, error) {
	var result struct {
		IsError           bool
		Content           json.RawMessage
		StructuredContent outcome
	}
	took, err := p.request("tools/call", map[string]any{"name": tool, "arguments": args}, &result)
	if err == nil && (result.IsError || !right(result.StructuredContent)) {
		err = fmt.Errorf("%s gave a wrong result: %s", tool, result.Content)
	}
	return took, err
}

// sdkClient makes one shell call for each line of input, as an agent's host would, and prints its milliseconds.
const sdkClient = `
import {Client} from "@modelcontextprotocol/sdk/client/index.js";
import {StdioClientTransport} from "@modelcontextprotocol/sdk/client/stdio.js";
import {createInterface} from "node:readline";
const [cwd, call, command, ...args] = process.argv.slice(1), client = new Client({name: "bench", version: "1"});
await client.connect(new StdioClientTransport({command, args, cwd}));
for await (const _ of createInterface({input: process.stdin})) {
	const began = performance.now(), result = await client.callTool({name: "system_shell", arguments: JSON.parse(call)});
	const took = performance.now() - began;
	console.log(result.structuredContent.exit_code === 0 ? took : JSON.stringify(result));
}
await client.close();`

// callingBySDK is a shell call that includes its client's work. The SDK comes with the filesystem server.
func (r *rig) callingBySDK(binary string, args map[string]any) *side {
	text, _ := json.Marshal(args) // plain data always encodes
	node, err := r.launch(r.peers, append([]string{"node", "--input-type=module", "--eval", sdkClient, r.project, string(text)}, r.server(binary)...)...)
	return &side{err: err, sample: func() (float64, error) {
		if _, err := io.WriteString(node.in, "\n"); err != nil {
			return 0, node.ended()
		}
		line, err := node.line()
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(string(line)), 64)
	}}
}
