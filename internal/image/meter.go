package image

import (
	"sync"
	"time"
)

// A meter counts the bytes written to it. It reports at most ten times a second, but for each layer and the last byte.
type meter struct {
	Progress
	mu     sync.Mutex
	report func(Progress)
	last   time.Time
}

func (m *meter) Write(data []byte) (int, error) {
	m.advance(0, len(data))
	return len(data), nil
}

func (m *meter) advance(layers, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.Layer, m.Done = m.Layer+layers, m.Done+int64(bytes)
	if m.report != nil && (layers > 0 || m.Done == m.Total || time.Since(m.last) > time.Second/10) {
		m.last = time.Now()
		m.report(m.Progress)
	}
}

// stop ends the reports, since a read may outlast a cancelled pull.
func (m *meter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report = nil
}
