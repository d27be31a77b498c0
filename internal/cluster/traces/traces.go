// Package traces exports calls as OpenTelemetry spans, by OTLP over HTTP.
package traces

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/server"
)

const (
	// The prefixes of the exporter's variables. One for traces wins over one for every signal.
	forTraces, forAll = "OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_"
	// flushTimeout is how long a collector can hold up a shutdown.
	flushTimeout = 5 * time.Second
)

// Exporter queues spans and sends them in batches. With a full queue it drops them.
type Exporter struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	replica  string
	logger   *slog.Logger
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// Start returns nil unless the environment names an endpoint. replica is empty outside a cluster.
func Start(ctx context.Context, replica, version string, logger *slog.Logger) (*Exporter, error) {
	if getenv(forTraces+"ENDPOINT")+getenv(forAll+"ENDPOINT") == "" || strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") || strings.EqualFold(getenv("OTEL_TRACES_EXPORTER"), "none") {
		return nil, nil
	} else if err := checkEnvironment(); err != nil {
		return nil, err
	}
	otel.SetLogger(logr.New(warnings{logger}))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("cannot export traces", "error", display.Ends(err.Error(), 500)) }))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, err
	}
	// They hold the collector's credentials, which a pattern in env_passthrough could pass to a sandbox.
	if err := cmp.Or(os.Unsetenv(forTraces+"HEADERS"), os.Unsetenv(forAll+"HEADERS")); err != nil {
		return nil, err
	}
	service := []attribute.KeyValue{attribute.String("service.name", "mitten"), attribute.String("service.version", version)}
	if replica != "" {
		service = append(service, attribute.String("service.instance.id", replica))
	}
	described, err := resource.New(ctx, resource.WithAttributes(service...), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, hint.With(fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err), "write it as key=value,key=value")
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(described))
	return &Exporter{provider, provider.Tracer("mitten", trace.WithInstrumentationVersion(version)), replica, logger}, nil
}

// checkEnvironment refuses what the library would pass over, and then send to localhost or by another protocol.
func checkEnvironment() error {
	for _, name := range []string{forTraces + "ENDPOINT", forAll + "ENDPOINT"} {
		u, err := url.Parse(getenv(name))
		if getenv(name) != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "") {
			return hint.With(fmt.Errorf("%s is not a collector's address alone", name), "write it as in http://collector.example.com:4318, and give credentials in %sHEADERS", forAll)
		}
	}
	if protocol := cmp.Or(getenv(forTraces+"PROTOCOL"), getenv(forAll+"PROTOCOL"), "http/protobuf"); protocol != "http/protobuf" && protocol != "http/json" {
		return hint.With(fmt.Errorf("cannot export traces by the protocol %.40q", protocol), "set %sPROTOCOL=http/protobuf, and name the collector's HTTP port, usually 4318", forTraces)
	}
	if exporter := getenv("OTEL_TRACES_EXPORTER"); exporter != "" && !strings.EqualFold(exporter, "otlp") {
		return hint.With(fmt.Errorf("there is no exporter of traces named %.40q", exporter), "set OTEL_TRACES_EXPORTER to otlp or none")
	}
	return nil
}

// Export follows the GenAI conventions for execute_tool. It never waits.
func (e *Exporter) Export(call server.Span) {
	attributes := []attribute.KeyValue{attribute.String("gen_ai.operation.name", "execute_tool")}
	add := func(key, value string) {
		if value != "" { // one string that is not UTF-8 would lose its whole batch
			attributes = append(attributes, attribute.String(key, strings.ToValidUTF8(value, "\ufffd")))
		}
	}
	add("gen_ai.tool.name", call.Tool)
	add("gen_ai.tool.call.id", call.ModelID)
	add("user.name", call.User)
	add("mitten.session.id", call.Session)
	add("mitten.call.id", call.ID)
	add("mitten.decision", call.Decision)
	add("mitten.outcome", call.Outcome)
	add("mitten.replica", e.replica)
	if call.Outcome != "ok" {
		add("error.type", call.Outcome)
	}
	if call.ExitCode != nil {
		attributes = append(attributes, attribute.Int("process.exit.code", *call.ExitCode))
	}
	parent := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": call.Traceparent})
	_, span := e.tracer.Start(parent, "execute_tool "+strings.ToValidUTF8(call.Tool, "\ufffd"), trace.WithTimestamp(call.Start), trace.WithAttributes(attributes...))
	if call.Outcome != "ok" {
		span.SetStatus(codes.Error, "")
	}
	span.End(trace.WithTimestamp(call.Start.Add(call.Took)))
}

// Close sends the spans that wait. A collector that does not take them is no failure of the server's.
func (e *Exporter) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := e.provider.Shutdown(ctx); err != nil {
		e.logger.Warn("cannot export the last traces", "error", err)
	}
	return nil
}

// warnings takes the library's complaints about its variables. It drops their details, which quote headers.
type warnings struct{ logger *slog.Logger }

func (w warnings) Error(_ error, message string, _ ...any) {
	w.logger.Warn("an OTEL_ variable is not used", "step", message)
}
func (warnings) Init(logr.RuntimeInfo)            {}
func (warnings) Enabled(int) bool                 { return false }
func (warnings) Info(int, string, ...any)         {}
func (w warnings) WithValues(...any) logr.LogSink { return w }
func (w warnings) WithName(string) logr.LogSink   { return w }
