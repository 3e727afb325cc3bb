package worker

import (
	"fmt"
	"time"
)

const (
	// hungAfter is longer than the wait for a process that is stuck, the end of which is a sign of life.
	hungAfter = 4 * time.Second
	// busyAfter is how long a probe waits for the lock of a worker that lives.
	busyAfter = 200 * time.Millisecond
)

// health says why the daemon cannot do its job, or is nil. A worker that is only busy is healthy.
func (w *worker) health(patience time.Duration) error {
	if !returnsWithin(patience, w.state.AwaitSignOfLife) {
		return fmt.Errorf("the worker is hung: it has made no progress for %v", patience)
	}
	returnsWithin(busyAfter, w.checkSight) // or else the last finding stands
	return w.blindness()
}

// checkSight updates what blindness returns. It is called without the lock.
func (w *worker) checkSight() {
	if w.watcher != nil {
		w.state.Do(func() { w.lastBlindness.Store(new(w.watcher.Blindness(w.supervisor))) })
	}
}

func (w *worker) blindness() error {
	if last := w.lastBlindness.Load(); last != nil {
		return *last
	}
	return nil
}

// returnsWithin leaves fn running if it takes longer.
func returnsWithin(limit time.Duration, fn func()) bool {
	done := make(chan struct{})
	go func() {
		fn()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
