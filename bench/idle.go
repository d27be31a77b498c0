package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// crowd is how many sessions run at once. PSS divides shared pages, such as a program's code, among them.
	crowd = 20
	// settling is how long they have been idle when they are weighed.
	settling = 5 * time.Second
)

// idleServe is a whole server with its sandboxes, divided by its sessions. Each has run a command and read a file.
func idleServe(r *rig) []*side {
	peers := r.eachWrapper(r.idling)
	return r.withMitten(func(binary string) *side {
		return &side{bound: 5, sample: func() (float64, error) {
			defer r.release()
			server, err := r.launch(r.project, binary, "serve", "--local", "--workspace", r.project)
			if err != nil {
				return 0, err
			}
			if err := openSessions(server); err != nil {
				return 0, err
			}
			return weigh(server)
		}}
	}, peers...)
}

func openSessions(server *program) error {
	var local struct {
		Address string
		Token   string `json:"agent_token"`
	}
	if line, err := server.line(); err != nil || json.Unmarshal(line, &local) != nil {
		return errors.Join(errors.New("the server gave no address"), err)
	}
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", strings.TrimPrefix(local.Address, "unix:"))
	}}}
	defer client.CloseIdleConnections()
	post := func(method, body, want string) error {
		request, err := http.NewRequest(http.MethodPost, "http://localhost/mitten.v1.MittenService/"+method, strings.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = http.Header{"Authorization": {"Bearer " + local.Token}, "Content-Type": {"application/json"}}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if reply, err := io.ReadAll(response.Body); err != nil || !bytes.Contains(bytes.ReplaceAll(reply, []byte(" "), nil), []byte(want)) {
			return errors.Join(fmt.Errorf("%s: %s", method, reply), err)
		}
		return nil
	}
	for i := range crowd {
		name := strconv.Quote("s" + strconv.Itoa(i))
		if err := errors.Join(
			post("CreateSession", `{"name":`+name+`}`, name),
			post("CallTool", `{"session":`+name+`,"tool":"system:shell","arguments":{"command":"true"}}`, `"ok":true`),
			post("CallTool", `{"session":`+name+`,"tool":"fs:read_file","arguments":{"path":"page.txt"}}`, `"ok":true`),
		); err != nil {
			return err
		}
	}
	return nil
}

// idleMCP is the same with a process of its own for each session, as under an MCP client.
func idleMCP(r *rig) []*side {
	weighing := func(server []string, calls func(*program) error) *side {
		return &side{name: fileServer, sample: r.crowded(func() (*program, error) {
			p, err := r.connect(r.project, server...)
			if err != nil {
				return nil, err
			}
			return p, calls(p)
		})}
	}
	read := func(p *program, tool string) error {
		_, err := p.call(tool, map[string]any{"path": filepath.Join(r.project, "page.txt")}, func(o outcome) bool { return o.Content == page })
		return err
	}
	return r.withMitten(func(binary string) *side {
		s := weighing([]string{binary, "mcp"}, func(p *program) error {
			_, err := p.call("system_shell", runTrue, exitedWell)
			return errors.Join(err, read(p, "fs_read_file"))
		})
		s.bound = 5
		return s
	}, weighing(r.fileServer(), func(p *program) error { return read(p, "read_text_file") }))
}

// idling is a wrapper around sleep, whose own memory is left out.
func (r *rig) idling(w wrapper) *side {
	return &side{name: w.name, err: r.confines(w), sample: r.crowded(func() (*program, error) {
		return r.sleeping(w.around("/bin/sleep", "300"))
	})}
}

// sleeping starts a program, and waits until the sleep in its sandbox runs.
func (r *rig) sleeping(args []string) (*program, error) {
	p, err := r.launch(r.project, args...)
	if err != nil {
		return nil, err
	}
	sleeper, err := awaitSleep(p)
	if err == nil {
		r.started = append(r.started, func() { _ = sleeper.Signal(syscall.SIGKILL) }) // it may have ended
	}
	return p, err
}

// crowded makes a sample of a crowd of programs.
func (r *rig) crowded(start func() (*program, error)) func() (float64, error) {
	return func() (_ float64, err error) {
		defer r.release()
		programs := make([]*program, crowd)
		for i := range programs {
			if programs[i], err = start(); err != nil {
				return 0, err
			}
		}
		return weigh(programs...)
	}
}

func awaitSleep(p *program) (*os.Process, error) {
	for began := time.Now(); time.Since(began) < 30*time.Second; time.Sleep(10 * time.Millisecond) {
		pids := family(p.cmd.Process.Pid)
		if i := slices.IndexFunc(pids, isSleep); i >= 0 {
			return os.FindProcess(pids[i])
		}
	}
	return nil, p.ended()
}

func isSleep(pid int) bool { return firstWord(fmt.Sprintf("/proc/%d/comm", pid)) == "sleep" }

// family lists a process and all beneath it.
func family(pid int) []int {
	pids := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // the thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			pids = append(pids, family(pid)...)
		}
	}
	return pids
}

// weigh returns the MiB of PSS for each session.
func weigh(programs ...*program) (float64, error) {
	time.Sleep(settling)
	var total float64
	for _, p := range programs {
		size, err := pss(p.cmd.Process.Pid)
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total / crowd, nil
}

// pss returns the MiB of a process and all beneath it.
func pss(top int) (total float64, err error) {
	for _, pid := range slices.DeleteFunc(family(top), isSleep) {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if errors.Is(err, syscall.ESRCH) && pid != top {
			continue // a zombie
		}
		_, rest, _ := strings.Cut(string(rollup), "\nPss:")
		var kib float64
		if _, scanErr := fmt.Sscan(rest, &kib); scanErr != nil {
			return 0, fmt.Errorf("cannot weigh process %d: %w", pid, errors.Join(err, scanErr))
		}
		total += kib
	}
	return total / 1024, nil
}
