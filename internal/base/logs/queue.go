package logs

import (
	"bytes"
	"io"
	"log/slog"
	"sync"
)

// queueSize is how many bytes may wait for a slow reader.
const queueSize = 1 << 20

// queue is a writer that never waits.
type queue struct {
	filled chan struct{} // tells drain of new lines

	mu      sync.Mutex
	lines   [][]byte
	size    int // of lines, and of those that are being written
	dropped int // lines since the last note of that
}

func newQueue() *queue { return &queue{filled: make(chan struct{}, 1)} }

func (q *queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size+len(line) > queueSize {
		q.dropped++
	} else {
		q.lines = append(q.lines, bytes.Clone(line))
		q.size += len(line)
	}
	select {
	case q.filled <- struct{}{}:
	default:
	}
	return len(line), nil
}

// backlog returns how many bytes are yet to be written.
func (q *queue) backlog() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.size
}

// drain never returns. notes also writes to out.
func (q *queue) drain(out io.Writer, notes *slog.Logger) {
	for range q.filled {
		lines, dropped := q.take()
		for _, line := range lines {
			_, _ = out.Write(line) // there is nowhere to report it
			q.free(len(line))
		}
		if dropped > 0 {
			notes.Warn("lines left out of the log, which was not read in time", "count", dropped)
		}
	}
}

func (q *queue) take() (lines [][]byte, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, dropped = q.lines, q.dropped
	q.lines, q.dropped = nil, 0
	return lines, dropped
}

func (q *queue) free(size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.size -= size
}
