package worker

import (
	"strings"
	"testing"
	"time"

	"shmgc/internal/state"
)

// locked returns a worker whose lock is never released.
func locked() *worker {
	w := &worker{parts: &parts{state: state.New(nil)}}
	w.state.Lock()
	return w
}

func TestWorkerThatMakesNoProgressIsUnhealthy(t *testing.T) {
	if err := locked().health(time.Millisecond); err == nil || !strings.Contains(err.Error(), "hung") {
		t.Errorf("got %v", err)
	}
}

func TestWorkerThatIsOnlyBusyIsHealthy(t *testing.T) {
	w := locked()
	go func() {
		for t.Context().Err() == nil {
			w.state.Step()
			time.Sleep(time.Millisecond)
		}
	}()
	if err := w.health(time.Minute); err != nil {
		t.Error(err)
	}
}
