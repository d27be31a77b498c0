package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/review"
	"github.com/mitten/mitten/internal/server"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
	"github.com/mitten/mitten/policy"
)

type serveFlags struct {
	*flags
	listen, cert, key string
	plain, local, e2b bool
	framework         bool
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the tools to many users, with a console",
		Long: `Serve gRPC, HTTP/JSON, /mcp, /healthz, /readyz, /metrics and the console on one port.
Every user needs a token: see mitten token. The first start prints an admin's.

Each session gets a workspace of its own. With --workspace, every user may also
ask for that folder.`,
		Example: `  mitten serve
  mitten serve --listen :8443 --tls-cert cert.pem --tls-key key.pem
  mitten serve --listen unix:/run/mitten/mitten.sock`,
		Args: noArguments,
	}
	f, set := new(serveFlags), cmd.Flags()
	set.Var(text{&f.listen}, "listen", "the `ADDR` to listen on: HOST:PORT or unix:PATH (default: "+server.DefaultAddress+")")
	set.Var(text{&f.cert}, "tls-cert", "the `FILE` with the TLS certificate chain")
	set.Var(text{&f.key}, "tls-key", "the `FILE` with its key")
	set.BoolVar(&f.plain, "allow-plain-http", false, "listen off loopback without TLS")
	set.BoolVar(&f.e2b, "e2b", false, "also answer E2B's API, with a token as the API key")
	set.BoolVar(&f.local, "local", false, "serve the parent process alone: print a private socket and tokens as JSON, and exit when stdin closes")
	set.BoolVar(&f.framework, "framework", false, "as --local, for an agent framework: unattended, with no time limit by default, and a workspace for each session")
	f.flags = addFlags(cmd)
	set.Lookup("workspace").Usage = "a host `DIR` that every user may work in; with --local, that of every session"
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	for _, private := range []string{"local", "framework"} {
		cmd.MarkFlagsMutuallyExclusive(private, "listen")
		cmd.MarkFlagsMutuallyExclusive(private, "e2b")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f.local = f.local || f.framework
		s, err := f.setUpServer()
		if err != nil {
			return err
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		return s.serve(ctx, f.local, f.framework)
	}
	return cmd
}

// setUpServer lays the flags, and the defaults of a server, over the config.
func (f *serveFlags) setUpServer() (s *setup, err error) {
	if f.local || f.workspace != "" {
		s, err = f.setUp()
	} else {
		s, err = f.setUpIn("")
	}
	if err != nil {
		return nil, err
	}
	c := s.config
	if c.RuntimeTools == nil {
		c.RuntimeTools = new(false)
	}
	if f.framework {
		leaveToFramework(c)
	} else if limits := &c.Policy.Limits; limits.Memory == config.Default().Policy.Limits.Memory && f.memory == "" {
		limits.Memory = min(limits.Memory, max(2*policy.GiB, 2*limits.Tmp))
	}
	c.Serve.Listen, c.Serve.AllowPlainHTTP = cmp.Or(f.listen, c.Serve.Listen), f.plain || c.Serve.AllowPlainHTTP
	c.Serve.E2B = !f.local && (f.e2b || c.Serve.E2B)
	if f.cert != "" {
		c.Serve.TLS.Cert = f.cert
		if c.Serve.TLS.Key, err = absolute(f.key); err != nil {
			return nil, fmt.Errorf("--tls-key: %w", err)
		}
	}
	if c.Serve.TLS.Key != "" {
		c.Policy.Policy = c.Policy.Hide(c.Serve.TLS.Key)
	}
	if f.local {
		c.Serve.Folders = nil
	} else if f.workspace != "" {
		c.Serve.Folders = append(c.Serve.Folders, config.Folder{Path: s.workspace, Users: []string{"*"}})
	}
	return s, nil
}

// leaveToFramework lifts the time limits that the config leaves unsaid, since a framework has its own, and no person to ask.
func leaveToFramework(c *config.Config) {
	c.Unattended = true
	switch {
	case c.MaxTimeoutGiven && !c.TimeoutGiven:
		c.Policy.Timeout = c.Policy.MaxTimeout
	case !c.TimeoutGiven:
		c.Policy.Timeout, c.Policy.MaxTimeout = 0, 0
	case !c.MaxTimeoutGiven:
		c.Policy.MaxTimeout = 0
	}
}

func (s *setup) serve(ctx context.Context, local, framework bool) (err error) {
	o := server.Options{Config: s.config, State: s.state, Version: version(), Review: s.reviewFor, Logger: slog.New(slog.NewJSONHandler(os.Stderr, nil))}
	if s.config.Cluster != nil {
		o.DB, err = extension.OpenStore(ctx, s.config, s.state, !local)
	} else {
		o.DB, err = sqlite.Open(s.state)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, o.DB.Close()) }()
	o.Own = o.DB
	private := ""
	if local {
		// Its tokens and sessions must not outlive it, nor meet those of another server.
		if private, err = os.MkdirTemp("", "mitten-"); err != nil {
			return err
		}
		defer os.RemoveAll(private)
		if o.Own, err = sqlite.Open(private); err != nil {
			return err
		}
		defer o.Own.Close()
		o.Workspace, o.OwnWorkspaces, o.Logger = s.workspace, framework, slog.New(warnings{})
		s.config.Serve.Listen = "unix:" + filepath.Join(private, "socket")
		ctx = untilStdinCloses(ctx)
	} else {
		claim, err := claimState(s.state)
		if err != nil {
			return err
		}
		defer claim.Close()
	}
	runtime := session.Options{Config: s.config, State: s.state, Store: o.DB, Logger: o.Logger, Protected: []string{private}}
	if extension != nil {
		stop, failed := extension.Serve(ctx, &o, &runtime)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	if o.Runtime, err = session.New(runtime); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, o.Runtime.Close()) }()
	srv, err := server.New(o)
	if err != nil {
		return err
	}
	listener, url, err := server.Listen(s.config.Serve)
	if err != nil {
		return err
	}
	defer listener.Close()
	uncancelled := context.WithoutCancel(ctx) // being told to stop is no failure
	if local {
		err = announceLocal(uncancelled, o, url)
	} else {
		o.Logger.Info("listening", "url", url, "version", o.Version)
		err = announceShared(uncancelled, o, srv.Address(listener.Addr()))
	}
	if err != nil {
		return err
	}
	return srv.Serve(ctx, listener)
}

// claimState keeps a second server out of a state folder: each would run the other's sessions, unseen by it.
func claimState(state string) (*os.File, error) {
	if err := os.MkdirAll(state, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(state, "serve.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// A restart may find the last server still on its way out.
	for range 40 {
		if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return lock, nil // a file system without locks does without
		}
		time.Sleep(50 * time.Millisecond)
	}
	lock.Close()
	return nil, hint.With(fmt.Errorf("another mitten serve is using the state folder %s", state), "wait until it has stopped, or choose another folder with --state")
}

func untilStdinCloses(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	return ctx
}

// ownUser is the user whose tokens see the approvals of this account's other commands.
func ownUser() string {
	if name := hostfs.AccountName(); token.IsName(name) {
		return name
	}
	return "operator"
}

// announceShared warns the operator of what is amiss, and the first time says how to get in.
func announceShared(ctx context.Context, o server.Options, url string) error {
	settles := func(t store.Token) bool {
		return (t.Role == token.Approver || t.Role == token.Admin) && token.Holds(t) == nil
	}
	if !box.KindOf(o.Config.Isolation).Mounts {
		o.Logger.Warn("under isolation: "+o.Config.Isolation+", users can read each other's command lines, and watch the names in each other's folders",
			"hint", "for users who do not trust each other, use isolation: namespaces, gvisor or microvm")
	}
	// A replica prints no token, since its log is usually collected where many can read it.
	if tokens, err := o.Own.Tokens(ctx); err != nil || len(tokens) > 0 || o.Config.Cluster != nil {
		if err == nil && o.SignIn == nil && !slices.ContainsFunc(tokens, settles) {
			o.Logger.Warn("no token can settle approvals", "hint", "make one with mitten token create --user NAME --role admin")
		}
		return err
	}
	secret, _, err := token.Issue(ctx, o.Own, ownUser(), token.Admin, 7*24*time.Hour)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(os.Stderr, greeting(secret, url, o.State))
	return err
}

func announceLocal(ctx context.Context, o server.Options, url string) (err error) {
	line := map[string]string{"address": url}
	for _, role := range []string{token.Agent, token.Approver} {
		if line[role+"_token"], _, err = token.Issue(ctx, o.Own, ownUser(), role, 0); err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(line)
}

// reviewFor reviews the config as it holds for a new session of a user.
func (s *setup) reviewFor(ctx context.Context, user string) (review.Report, error) {
	empty, err := os.MkdirTemp("", "workspace-")
	if err != nil {
		return review.Report{}, err
	}
	defer os.RemoveAll(empty)
	fresh := *s
	fresh.workspace, fresh.throwaway = empty, true
	return fresh.review(ctx, user)
}
