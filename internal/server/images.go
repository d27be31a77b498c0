package server

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/bmatcuk/doublestar/v4"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/session/grant"
)

// imageOf returns a client's reference with a clean, absolute path. A relative one starts where those of serve.images do.
func (s *Server) imageOf(ref string) (string, error) {
	if err := grant.CheckImage(ref); err != nil {
		return "", status(connect.CodeInvalidArgument, "image: %v", err)
	}
	dir := "."
	if s.shared() {
		dir = filepath.Dir(s.Config.Path)
	}
	return grant.ImageFrom(dir, ref), nil
}

// allowImage is asked whenever a session opens, since the config may have changed.
func (s *Server) allowImage(ref string) error {
	if ref == "" || ref == s.Config.Image || !s.shared() || slices.ContainsFunc(s.Config.Serve.Images, func(glob string) bool { return imageMatches(glob, ref) }) {
		return nil
	}
	return status(connect.CodePermissionDenied, "this server does not allow the image %.200q: the operator can list it under serve.images", ref)
}

// allowSystem is allowImage for a checkpoint's, which may be of the host's system.
func (s *Server) allowSystem(ref string) error {
	if ref == "" && s.shared() && s.Config.Image != "" {
		return status(connect.CodePermissionDenied, "the checkpoint is of the host's system, and this server's sessions run on images")
	}
	return s.allowImage(ref)
}

// pull takes as long as it needs, and ends with the request.
func (s *Server) pull(ctx context.Context, ref string) error {
	_, err := image.Store{State: s.State}.Get(ctx, ref, nil)
	if err != nil && ctx.Err() == nil {
		return status(connect.CodeFailedPrecondition, "%s", hint.Text(err))
	}
	return ctx.Err()
}

func imageMatches(glob, ref string) bool {
	globbed, named := grant.ImageFiles(glob), grant.ImageFiles(ref)
	switch {
	case glob == "*" || glob == "**":
		return true
	case globbed == nil && named == nil:
		return repositoryMatches(glob, ref)
	case globbed == nil || named == nil || named[0] != filepath.Clean(named[0]) || !doublestar.MatchUnvalidated(glob, ref):
		return false
	}
	// Where a sandbox can write, it could have left a link that leads out.
	folder, _ := doublestar.SplitPattern(globbed[0])
	return glob == ref || hostfs.Within(hostfs.Real(named[0]), hostfs.Real(folder))
}

// repositoryMatches compares the registry apart from the rest, so that no wildcard reaches from one into the other.
func repositoryMatches(glob, ref string) bool {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return false
	}
	registry, repository := parsed.Context().RegistryStr(), parsed.Context().RepositoryStr()
	if slices.ContainsFunc(strings.Split(repository, "/"), func(part string) bool { return strings.Trim(part, ".") == "" }) {
		return false
	}
	host, rest, found := strings.Cut(glob, "/")
	if !found || !strings.ContainsAny(host, ".:") && host != "localhost" {
		host, rest = name.DefaultRegistry, glob
	}
	if known, err := name.NewRegistry(host); err == nil {
		host = known.RegistryStr() // the default one has two names
	}
	// A wildcard stays within one label of the host's name.
	if !doublestar.MatchUnvalidated(strings.ReplaceAll(host, ".", "/"), strings.ReplaceAll(registry, ".", "/")) {
		return false
	}
	// A tag beside a digest picks nothing, and so counts for nothing.
	spellings := []string{repository + "@" + parsed.Identifier()}
	if tag, is := parsed.(name.Tag); is {
		if spellings[0] = repository + ":" + tag.TagStr(); tag.TagStr() == name.DefaultTag {
			spellings = append(spellings, repository)
		}
	}
	return slices.ContainsFunc(spellings, func(spelling string) bool {
		return doublestar.MatchUnvalidated(rest, spelling) || registry == name.DefaultRegistry && doublestar.MatchUnvalidated("library/"+rest, spelling)
	})
}
