package objects

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/display/hint"
)

func mustOpen(t *testing.T, address string) *Store {
	t.Helper()
	s, err := Open(address)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func writes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error { _, err := w.Write(data); return err }
}

func ignore(io.Reader) error { return nil }

func TestStore(t *testing.T) {
	address, ctx := clustertest.Objects(t), t.Context()
	s := mustOpen(t, address+"/a/prefix")
	large := make([]byte, partSize+1000)
	rand.Read(large)

	t.Run("an object comes back as it was put", func(t *testing.T) {
		for _, data := range [][]byte{nil, []byte("small"), large} {
			sum, err := s.Put(ctx, "one", writes(data))
			var got bytes.Buffer
			if err == nil {
				err = s.Get(ctx, "one", sum, func(r io.Reader) error { _, err := got.ReadFrom(r); return err })
			}
			if err != nil || !bytes.Equal(got.Bytes(), data) {
				t.Fatalf("put %d bytes, got %d: %v", len(data), got.Len(), err)
			}
			if err := s.Get(ctx, "one", "another sum", ignore); !errors.Is(err, ErrDamaged) {
				t.Errorf("with another checksum: %v", err)
			}
			if err := errors.Join(s.Delete(ctx, "one"), s.Delete(ctx, "one")); err != nil {
				t.Fatal(err)
			}
			if err := s.Get(ctx, "one", sum, ignore); !errors.Is(err, ErrDamaged) {
				t.Errorf("once it is deleted: %v", err)
			}
		}
	})

	t.Run("a writer that fails leaves no object, and Delete takes its parts", func(t *testing.T) {
		broken := errors.New("broken")
		sum, err := s.Put(ctx, "half", func(w io.Writer) error { return errors.Join(writes(large)(w), broken) })
		if !errors.Is(err, broken) || !errors.Is(s.Get(ctx, "half", sum, ignore), ErrDamaged) {
			t.Fatalf("the upload gave %v, or left an object", err)
		}
		open := func() (n int) {
			for range s.client.ListIncompleteUploads(ctx, s.bucket, "a/prefix/half", true) {
				n++
			}
			return n
		}
		if before, err := open(), s.Delete(ctx, "half"); before != 1 || err != nil || open() != 0 {
			t.Errorf("%d uploads were open, and %d are after Delete: %v", before, open(), err)
		}
	})

	t.Run("a store that stalls or is gone is unavailable, until it is back", func(t *testing.T) {
		link := clustertest.NewLink(t, address)
		patient, hasty := mustOpen(t, link.URL), mustOpen(t, link.URL)
		hasty.Timeout = 100 * time.Millisecond
		sum, err := patient.Put(ctx, "kept", writes(large))
		if err != nil {
			t.Fatal(err)
		}
		for _, fault := range []func(){link.Stall, link.Cut} {
			fault()
			_, put := hasty.Put(ctx, "other", writes(large))
			for _, err := range []error{put, hasty.Get(ctx, "kept", sum, ignore), hasty.Delete(ctx, "other"), hasty.Check(ctx)} {
				if !errors.Is(err, ErrUnavailable) || strings.Contains(err.Error(), clustertest.ObjectsSecret) {
					t.Errorf("got %v", err)
				}
			}
			link.Resume()
		}
		if err := patient.Get(ctx, "kept", sum, ignore); err != nil {
			t.Fatal(err)
		}
		err = patient.Get(ctx, "kept", sum, func(io.Reader) error {
			patient.Timeout = hasty.Timeout
			link.Stall()
			return nil
		})
		if link.Resume(); !errors.Is(err, ErrUnavailable) {
			t.Errorf("a download that stalls half way: %v", err)
		}
	})

	t.Run("s3:// takes its host and keys from the environment", func(t *testing.T) {
		u, _ := url.Parse(address)
		t.Setenv("AWS_ENDPOINT_URL_S3", "http://"+u.Host)
		t.Setenv("AWS_ACCESS_KEY_ID", u.User.Username())
		t.Setenv("AWS_SESSION_TOKEN", "")
		t.Setenv("AWS_SECRET_ACCESS_KEY", clustertest.ObjectsSecret)
		if err := mustOpen(t, "s3:/"+u.Path).Check(ctx); err != nil {
			t.Error(err)
		}
		if err := mustOpen(t, "s3://absent").Check(ctx); !errors.Is(err, ErrUnavailable) {
			t.Errorf("with no such bucket: %v", err)
		}
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		if err := mustOpen(t, "s3:/"+u.Path).Check(ctx); !errors.Is(err, ErrUnavailable) {
			t.Errorf("with a wrong secret: %v", err)
		}
	})
}

func TestOpenRefusesWithoutQuoting(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	for address, want := range map[string]string{
		"https://key:canary/x@example.com/bucket":  "no valid URL",
		"https://key:1/canary@example.com/bucket":  "no valid URL",
		"key:canary@example.com/bucket":            "no valid URL",
		"ftp://key:canary@example.com/bucket":      "scheme",
		"https://key:canary@example.com":           "bucket",
		"https://example.com/bucket?secret=canary": "only region",
		"https://example.com/bucket":               "AWS_ACCESS_KEY_ID",
	} {
		if _, err := Open(address); err == nil || !strings.Contains(hint.Text(err), want) || strings.Contains(hint.Text(err), "canary") {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}
}
