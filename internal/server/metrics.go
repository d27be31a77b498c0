package server

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// metrics name no user, and nothing that a user or a model has named.
type metrics struct {
	registry                         *prometheus.Registry
	calls, errors, timeouts, refused *prometheus.CounterVec
	latency                          *prometheus.HistogramVec
}

func newMetrics(s *Server) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, value func() int) {
		auto.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	m.calls = counter("mitten_tool_calls_total", "Tool calls, refused ones too.", "tool")
	m.errors = counter("mitten_tool_errors_total", "Tool calls that failed.", "tool", "code")
	m.timeouts = counter("mitten_tool_timeouts_total", "Tool calls that timed out.", "tool")
	m.refused = counter("mitten_requests_refused_total", "Requests refused for their token, origin, size or rate.", "code")
	m.latency = auto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "mitten_tool_duration_seconds", Help: "How long tool calls took, with any wait for approval.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 12),
	}, []string{"tool"})
	gauge("mitten_sessions", "Sessions that no client has closed.", func() int {
		if s.Ownership != nil { // so that those of all replicas add up
			return s.Ownership.Room().Sessions
		}
		records, _ := s.Own.Sessions(context.Background(), "") // every other request reports a broken database
		return len(records)
	})
	gauge("mitten_tools_registered", "Built-in and configured tools, as far as sessions have loaded them.", s.countTools)
	if s.Config.MicroVM.Warm > 0 {
		gauge("mitten_warm_guests", "MicroVMs that have booted, and wait for a session.", s.Runtime.Sandbox().Pool.Waiting)
	}
	if s.Ownership != nil {
		addReplicaGauges(auto, s.Ownership)
	}
	return m
}

// addReplicaGauges adds what an autoscaler needs. None of them asks the database.
func addReplicaGauges(auto promauto.Factory, replica Ownership) {
	auto.NewGaugeFunc(prometheus.GaugeOpts{Name: "mitten_replica_load", Help: "The largest of mitten_replica_used. At 1 the replica takes no more sessions."},
		func() float64 { return replica.Room().Load() })
	for resource, used := range map[string]func(store.Room) float64{
		"sessions":    func(r store.Room) float64 { return float64(r.Sessions) / float64(r.MaxSessions) },
		"memory":      func(r store.Room) float64 { return r.Memory },
		"descriptors": func(r store.Room) float64 { return r.Descriptors },
		"disk":        func(r store.Room) float64 { return r.Disk },
	} {
		auto.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "mitten_replica_used", Help: "The part in use of what new sessions may fill.", ConstLabels: prometheus.Labels{"resource": resource},
		}, func() float64 { return used(replica.Room()) })
	}
	auto.NewGaugeFunc(prometheus.GaugeOpts{Name: "mitten_replica_lease", Help: "1 while the replica holds its lease."}, func() float64 {
		if _, err := replica.Lease(); err != nil {
			return 0
		}
		return 1
	})
}

// countTools looks at what has loaded, and starts nothing.
func (s *Server) countTools() int {
	names := map[string]bool{}
	for _, entry := range s.Runtime.Tools().List() {
		names[entry.Name] = true
	}
	for _, one := range s.inUse(everyone) {
		one.mu.Lock()
		if one.running != nil {
			for _, entry := range one.running.Loaded() {
				if own := one.running.Confinement(entry.Name); (own == nil || !own.Created) && entry.Unavailable == "" {
					names[entry.Name] = true
				}
			}
		}
		one.mu.Unlock()
	}
	return len(names)
}

// observer counts and logs a session's calls.
func (s *Server) observer(r store.Session) func(session.Outcome) {
	m := s.metrics
	return func(call session.Outcome) {
		entry, result, took := call.Entry, call.Result, call.Took
		label, outcome := text(entry.Name), "ok"
		switch {
		case entry.Name == "" || entry.Unavailable != "":
			label = unknownTool
		case call.Confinement != nil && call.Confinement.Created:
			label = "(created)"
		}
		m.calls.WithLabelValues(label).Inc()
		m.latency.WithLabelValues(label).Observe(took.Seconds())
		if e := result.Error; e != nil {
			outcome = text(string(e.Code))
			m.errors.WithLabelValues(label, outcome).Inc()
			switch e.Code {
			case tool.Timeout:
				m.timeouts.WithLabelValues(label).Inc()
			case tool.ApprovalRequired:
				s.approvals.ring()
			}
		}
		s.traceCall(r, call, outcome)
		attrs := []slog.Attr{
			slog.String("id", result.ID), slog.String("user", r.User), slog.String("session", r.ID),
			slog.String("tool", entry.Name), slog.String("outcome", outcome), slog.Float64("ms", float64(took.Microseconds())/1000),
		}
		if call.Traceparent != "" {
			attrs = append(attrs, slog.String("traceparent", call.Traceparent))
		}
		s.Logger.LogAttrs(context.Background(), slog.LevelInfo, "call", attrs...)
	}
}
