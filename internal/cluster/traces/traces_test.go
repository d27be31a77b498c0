package traces

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/server"
)

// What the spans hold is tested in e2e/cluster.

// startWith starts an exporter under these OTEL_ variables alone.
func startWith(t testing.TB, log io.Writer, variables ...string) (*Exporter, error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, entry := range variables {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	return Start(t.Context(), "replica-0", "test", slog.New(slog.NewTextHandler(log, nil)))
}

var call = server.Span{ID: "1", User: "ada", Session: "s", Tool: "system:shell", Decision: "allow", Outcome: "ok", Start: time.Now()}

func TestVariables(t *testing.T) {
	collector := httptest.NewServer(http.NotFoundHandler())
	defer collector.Close()
	host, endpoint := collector.Listener.Addr().String(), forAll+"ENDPOINT="+collector.URL
	const on, off = "on", "off"
	for variables, want := range map[string]string{
		"":                                      off,
		"OTEL_TRACES_EXPORTER=otlp":             off,
		endpoint + " OTEL_SDK_DISABLED=TRUE":    off,
		endpoint + " OTEL_TRACES_EXPORTER=none": off,
		endpoint:                                on,
		forTraces + "ENDPOINT=" + collector.URL: on,
		endpoint + " " + forAll + "PROTOCOL=grpc " + forTraces + "PROTOCOL=http/json": on,
		endpoint + " " + forAll + "HEADERS=canary,a=%canary":                          on,

		endpoint + " " + forAll + "PROTOCOL=grpc":   "protocol",
		endpoint + " OTEL_TRACES_EXPORTER=zipkin":   "no exporter",
		endpoint + " OTEL_RESOURCE_ATTRIBUTES=bare": "OTEL_RESOURCE_ATTRIBUTES",
		forAll + "ENDPOINT=" + host:                 "address alone",
		forAll + "ENDPOINT=http://a:canary@" + host: "address alone",
		endpoint + "?key=canary":                    "address alone",
	} {
		var log bytes.Buffer
		e, err := startWith(t, &log, strings.Fields(variables)...)
		got := off
		if err != nil {
			got = err.Error()
		} else if e != nil {
			got = on
			_ = e.Close()
		}
		if !strings.Contains(got, want) || (err == nil) != (want == on || want == off) || strings.Contains(got+log.String(), "canary") {
			t.Errorf("%q gave %q, want %q, and logged %s", variables, got, want, &log)
		}
	}
}

func TestACollectorThatHangsHoldsUpNoCallOrShutdown(t *testing.T) {
	asked, resume := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(asked) })
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		announce()
		<-resume
	}))
	defer collector.Close()
	defer close(resume)
	// With these timeouts, whatever waits for it never returns.
	e, err := startWith(t, io.Discard, forAll+"ENDPOINT="+collector.URL, forAll+"TIMEOUT=86400000", "OTEL_BSP_EXPORT_TIMEOUT=86400000", "OTEL_BSP_MAX_QUEUE_SIZE=4", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1")
	if err != nil {
		t.Fatal(err)
	}
	e.Export(call)
	<-asked
	for range 1000 {
		e.Export(call)
	}
	if err := e.Close(); err != nil {
		t.Error(err)
	}
}

func BenchmarkExport(b *testing.B) {
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	e, err := startWith(b, io.Discard, forAll+"ENDPOINT="+collector.URL)
	if err != nil {
		b.Fatal(err)
	}
	defer e.Close()
	b.ReportAllocs()
	for b.Loop() {
		e.Export(call)
	}
}
