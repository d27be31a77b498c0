package e2b

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
)

const (
	// sampleTime is how long the use of the CPU is watched.
	sampleTime = 200 * time.Millisecond
	// present is how far back an end may lie, in seconds, and still mean now.
	present = 5
)

// metrics takes one sample, since none are kept.
func (a *API) metrics(r *http.Request, found record) (any, error) {
	query, err := queryOf(r, "start", "end")
	if err != nil {
		return nil, err
	}
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	switch now := time.Now().Unix(); {
	case startErr != nil || endErr != nil:
		return nil, status(connect.CodeInvalidArgument, "start and end are seconds since 1970")
	case end < now-present:
		return nil, unsupported("metrics of the past")
	case start > now+1 || found.paused():
		return []any{}, nil
	}
	sb, err := a.open(r.Context(), tokenOf(r.Context()), found)
	if err != nil {
		return nil, err
	}
	running, err := sb.session.Scope().Box(r.Context())
	if err != nil {
		return nil, status(connect.CodeUnavailable, "%v", err)
	}
	began, limits := time.Now(), a.host.Limits(found.Session)
	before, _ := running.Usage()
	time.Sleep(sampleTime)
	after, memory := running.Usage()
	now := time.Now()
	share := float64(after-before) / float64(now.Sub(began)) / float64(cpusOf(limits))
	return []map[string]any{{
		"timestamp": now.UTC(), "timestampUnix": now.Unix(), "cpuCount": cpusOf(limits), "cpuUsedPct": 100 * min(max(share, 0), 1),
		"memUsed": memory, "memTotal": int64(limits.Memory), "memCache": 0,
		"diskUsed": a.host.DiskUsed(r.Context(), found.Session), "diskTotal": int64(a.Disk),
	}}, nil
}
