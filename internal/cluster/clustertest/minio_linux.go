package clustertest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// ObjectsSecret is in the URL of every bucket. No log or error may show it.
const ObjectsSecret = "objects-canary-52ab"

const objectsKey = "mitten"

// MinIO is an S3-compatible server.
type MinIO struct {
	dir, address string
	process      *process
	buckets      atomic.Int64
}

var sharedMinIO = sync.OnceValues(newMinIO)

// Objects returns the URL of an empty bucket, as http://KEY:SECRET@127.0.0.1:PORT/BUCKET.
func Objects(t testing.TB) string {
	t.Helper()
	needMinIO(t)
	m, err := sharedMinIO()
	must(t, err)
	return m.Objects(t)
}

// NewMinIO starts a server for this test alone.
func NewMinIO(t testing.TB) *MinIO {
	t.Helper()
	needMinIO(t)
	m, err := newMinIO()
	must(t, err)
	t.Cleanup(func() {
		m.Stop(t)
		os.RemoveAll(m.dir)
	})
	return m
}

// Objects returns the URL of a new, empty bucket.
func (m *MinIO) Objects(t testing.TB) string {
	t.Helper()
	bucket := fmt.Sprint("test", m.buckets.Add(1))
	must(t, m.request("PUT", bucket))
	return fmt.Sprintf("http://%s:%s@%s/%s", objectsKey, ObjectsSecret, m.address, bucket)
}

// Stop kills the server.
func (m *MinIO) Stop(t testing.TB) { t.Helper(); must(t, m.process.stop(syscall.SIGKILL)) }

// Start starts a stopped server on the same port, and waits until it answers.
func (m *MinIO) Start(t testing.TB) { t.Helper(); must(t, m.start()) }

func needMinIO(t testing.TB) {
	t.Helper()
	if os.Getenv("MITTEN_TEST_MINIO") == "" {
		t.Skip("needs MinIO: scripts/test installs it, or set MITTEN_TEST_MINIO to the program")
	}
}

func newMinIO() (m *MinIO, err error) {
	m = &MinIO{}
	if m.dir, err = newFolder("minio"); err != nil {
		return nil, err
	}
	if m.address, err = freeAddress(); err != nil {
		return nil, err
	}
	return m, m.start()
}

func (m *MinIO) start() (err error) {
	cmd := exec.Command(os.Getenv("MITTEN_TEST_MINIO"), "server", "--quiet", "--address", m.address, filepath.Join(m.dir, "data"))
	cmd.Env = []string{
		"HOME=" + m.dir, "MINIO_ROOT_USER=" + objectsKey, "MINIO_ROOT_PASSWORD=" + ObjectsSecret,
		"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off", // it must reach nothing else
		"MINIO_CI_CD=on", // or it sets gigabytes of memory aside
	}
	log := filepath.Join(m.dir, "log")
	if m.process, err = start(cmd, log, syscall.SIGKILL); err != nil {
		return err
	}
	return m.process.await(log, func() error { return m.request("GET", "") })
}

// request leaves the signing to curl, so that tests of the database need not link a client for S3.
func (m *MinIO) request(method, path string) error {
	out, err := exec.Command("curl", "-q", "--silent", "--show-error", "--fail-with-body", "--noproxy", "*", "--max-time", "60",
		"--aws-sigv4", "aws:amz:us-east-1:s3", "--user", objectsKey+":"+ObjectsSecret, "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD",
		"--request", method, "http://"+m.address+"/"+path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s /%s: %w: %s", method, path, err, out)
	}
	return nil
}
