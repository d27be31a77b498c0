package objects

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/mitten/mitten/internal/store"
)

const (
	// partSize is all that an upload holds in memory. With maxParts, which is S3's, it bounds an object at 156 GiB.
	partSize = 16 << 20
	maxParts = 10_000
	// stride is how much must move within the timeout, so that a trickle is no progress.
	stride = 64 << 10
)

// Errors wrap these. ErrDamaged is for an object that is missing, or is not what was put.
var (
	ErrUnavailable = error(unavailable{})
	ErrDamaged     = errors.New("the object store (cluster.objects) has lost or changed an object")
)

// unavailable is one way for a cluster's state to be so, which a server answers alike.
type unavailable struct{}

func (unavailable) Error() string        { return "the object store (cluster.objects) is unavailable" }
func (unavailable) Is(target error) bool { return target == store.ErrUnavailable }

// A watch ends a request that makes no progress.
type watch struct {
	store  *Store
	timer  *time.Timer
	cancel context.CancelCauseFunc
	// failure explains an error of the request's.
	failure func(error) error
}

func (s *Store) watch(parent context.Context) (context.Context, *watch) {
	ctx, cancel := context.WithCancelCause(parent)
	w := &watch{store: s, cancel: cancel}
	w.timer = time.AfterFunc(s.Timeout, func() { cancel(fmt.Errorf("it made no progress for %v", s.Timeout)) })
	w.failure = func(err error) error {
		switch {
		case err == nil:
			return nil
		case parent.Err() != nil:
			return context.Cause(parent)
		case minio.ToErrorResponse(err).Code == minio.NoSuchKey:
			return fmt.Errorf("%w: %s has no %s", ErrDamaged, s.name, minio.ToErrorResponse(err).Key)
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		}
		// As text, or a timeout of the store's would pass for the caller's own.
		return fmt.Errorf("%w: %s: %.300s", ErrUnavailable, s.name, err.Error())
	}
	return ctx, w
}

func (w *watch) progress() { w.timer.Reset(w.store.Timeout) }

func (w *watch) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

func (s *Store) request(ctx context.Context, send func(context.Context, *watch) error) error {
	ctx, w := s.watch(ctx)
	defer w.stop()
	return w.failure(send(ctx, w))
}

// Check reports whether the store answers, takes the credentials and has the bucket.
func (s *Store) Check(ctx context.Context) error {
	return s.request(ctx, func(ctx context.Context, _ *watch) error {
		exists, err := s.client.BucketExists(ctx, s.bucket)
		if err == nil && !exists {
			err = errors.New("there is no such bucket: create it")
		}
		return err
	})
}

// Put stores what write writes, whole or not at all, and returns its checksum. After an error, call [Store.Delete].
func (s *Store) Put(ctx context.Context, key string, write func(io.Writer) error) (sum string, err error) {
	u, digest := &upload{store: s, key: path.Join(s.prefix, key)}, sha256.New()
	err = write(io.MultiWriter(digest, writerFunc(func(p []byte) error { return u.add(ctx, p) })))
	if err == nil {
		err = u.finish(ctx)
	}
	return hex.EncodeToString(digest.Sum(nil)), err
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) {
	if err := f(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

type upload struct {
	store *Store
	key   string
	// id is set once there is more than one part.
	id    string
	parts []minio.CompletePart
	next  []byte
}

func (u *upload) add(ctx context.Context, p []byte) error {
	for len(u.next)+len(p) > partSize {
		n := partSize - len(u.next)
		u.next, p = append(u.next, p[:n]...), p[n:]
		if err := u.sendPart(ctx); err != nil {
			return err
		}
	}
	u.next = append(u.next, p...)
	return nil
}

func (u *upload) sendPart(ctx context.Context) error {
	if len(u.parts) == maxParts {
		return fmt.Errorf("an object may take %d GiB", maxParts*partSize>>30)
	}
	s := u.store
	return s.request(ctx, func(ctx context.Context, w *watch) (err error) {
		if u.id == "" {
			if u.id, err = s.client.NewMultipartUpload(ctx, s.bucket, u.key, minio.PutObjectOptions{}); err != nil {
				return err
			}
		}
		body, sum := u.body(w)
		part, err := s.client.PutObjectPart(ctx, s.bucket, u.key, u.id, len(u.parts)+1, body, int64(len(u.next)), minio.PutObjectPartOptions{Sha256Hex: sum, DisableContentSha256: true})
		if err == nil {
			u.parts, u.next = append(u.parts, minio.CompletePart{PartNumber: len(u.parts) + 1, ETag: part.ETag}), u.next[:0]
		}
		return err
	})
}

func (u *upload) finish(ctx context.Context) error {
	s := u.store
	if u.id == "" {
		return s.request(ctx, func(ctx context.Context, w *watch) error {
			body, sum := u.body(w)
			_, err := s.client.PutObject(ctx, s.bucket, u.key, body, int64(len(u.next)), "", sum, minio.PutObjectOptions{DisableContentSha256: true})
			return err
		})
	}
	if err := u.sendPart(ctx); err != nil {
		return err
	}
	return s.request(ctx, func(ctx context.Context, _ *watch) error {
		_, err := s.client.CompleteMultipartUpload(ctx, s.bucket, u.key, u.id, u.parts, minio.PutObjectOptions{})
		return err
	})
}

// body returns the next part with its checksum, by which the store refuses one that changed on the way.
func (u *upload) body(w *watch) (io.ReadSeeker, string) {
	sum := sha256.Sum256(u.next)
	return sending{bytes.NewReader(u.next), w}, hex.EncodeToString(sum[:])
}

// sending can seek, so that a request can be tried again.
type sending struct {
	io.ReadSeeker
	watch *watch
}

func (s sending) Read(p []byte) (int, error) {
	s.watch.progress()
	return s.ReadSeeker.Read(p)
}

// Get hands read an object. It fails unless all of that has the checksum, so keep nothing of it before it returns.
func (s *Store) Get(ctx context.Context, key, sum string, read func(io.Reader) error) error {
	ctx, w := s.watch(ctx)
	defer w.stop()
	body, _, _, err := s.client.GetObject(ctx, s.bucket, path.Join(s.prefix, key), minio.GetObjectOptions{})
	if err != nil {
		return w.failure(err)
	}
	defer body.Close()
	w.timer.Stop()
	in := &receiving{body: body, watch: w, digest: sha256.New()}
	if err = read(in); err == nil {
		_, err = io.Copy(io.Discard, in)
	}
	if err == nil && hex.EncodeToString(in.digest.Sum(nil)) != sum {
		err = fmt.Errorf("%w: %s has another checksum", ErrDamaged, key)
	}
	return err
}

// receiving counts only the time that it waits for the store.
type receiving struct {
	body   io.Reader
	watch  *watch
	digest hash.Hash
	buffer bytes.Buffer
	err    error
}

func (r *receiving) Read(p []byte) (int, error) {
	if r.buffer.Len() == 0 && r.err == nil {
		r.watch.progress()
		_, r.err = io.CopyN(&r.buffer, r.body, stride)
		r.watch.timer.Stop()
		if r.digest.Write(r.buffer.Bytes()); r.err != io.EOF { //nolint:errorlint // a wrapped one is a broken connection
			r.err = r.watch.failure(r.err)
		}
	}
	if r.buffer.Len() == 0 {
		return 0, r.err
	}
	return r.buffer.Read(p)
}

// Delete removes an object, and the parts of an upload that did not end. One that is not there is no error.
func (s *Store) Delete(ctx context.Context, key string) error {
	key = path.Join(s.prefix, key)
	return s.request(ctx, func(ctx context.Context, _ *watch) error {
		if err := s.client.RemoveIncompleteUpload(ctx, s.bucket, key); err != nil {
			return err
		}
		return s.client.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{})
	})
}
