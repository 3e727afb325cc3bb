package holders

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

const (
	// lookupTime is how long the other holders wait for the lookup of one that may be stuck.
	lookupTime = 50 * time.Millisecond
	// A holder that could not be looked up is tried again, less and less often.
	firstRetry, lastRetry = 250 * time.Millisecond, time.Minute
)

// Resume has the restored holders watched again, beside the serving of requests.
// Until that has worked for one, it counts as alive.
func (t *Table) Resume() {
	restored := slices.Collect(maps.Values(t.byKey))
	t.described = nil
	t.recovering = make(chan struct{})
	go func() {
		timeout := time.NewTimer(lookupTime)
		for _, h := range restored {
			tried := make(chan struct{})
			go t.rewatch(h, tried)
			timeout.Reset(lookupTime)
			select {
			case <-tried:
			case <-timeout.C:
			}
		}
		t.State.Do(func() {
			close(t.recovering)
			t.recovering = nil
		})
	}()
}

// rewatch tries until h is watched or dead, and closes tried after the first try.
// It is called without the lock.
func (t *Table) rewatch(h *Holder, tried chan<- struct{}) {
	try := t.rewatchProcess
	if h.IsCgroup() {
		try = t.rewatchCgroup
	}
	settled := try(h)
	close(tried)
	for pause := firstRetry; !settled; pause = min(2*pause, lastRetry) {
		time.Sleep(pause)
		settled = try(h)
	}
}

func (t *Table) rewatchCgroup(h *Holder) (settled bool) {
	t.State.Lock()
	defer t.State.Unlock()
	found, err := t.openCgroup(h.Cgroup, h.UID)
	if found.emptied() {
		t.died(found)
	}
	replacedOrRemoved := err == nil && found != h || proc.Vanished(err)
	if h.Alive() && !h.watched() && replacedOrRemoved {
		t.died(h)
	}
	return err == nil || !h.Alive()
}

func (t *Table) rewatchProcess(h *Holder) (settled bool) {
	p, err := proc.Find(h.PID)
	t.State.Lock()
	defer t.State.Unlock()
	t.Reap()
	// A request may have had it watched meanwhile, and its death is then under way.
	needed := h.Alive() && !h.watched() && t.dying[h.PID].holder != h
	switch {
	case err == nil && processKey(p) == h.key && needed:
		t.adopt(p, h.UID)
	case err == nil:
		unix.Close(p.FD)
		if needed {
			t.died(h) // another process has the pid by now
		}
	case proc.Vanished(err) && needed:
		h.life.announced = t.feed.endingOf(h)
		t.died(h)
	}
	if h.watched() && h.life.traceOnResume {
		t.Trace(background{t.State}, h)
	}
	return !h.Alive() || h.watched()
}
