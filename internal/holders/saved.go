package holders

import (
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// Ref makes sure that the journal describes h, and returns what a record calls
// it. h may be nil or dead.
func (t *Table) Ref(h *Holder) uint64 {
	if h == nil {
		return 0
	}
	if h.Alive() {
		h.life.recorded = true
	}
	if j := t.State.Journal; h.savedIn != j.Epoch() {
		h.savedIn = j.Epoch()
		j.Append(&journal.Holder{Key: h.key, PID: h.PID, UID: h.UID, Comm: h.Comm, Cgroup: h.Cgroup, Ended: h.ended})
	}
	return h.key
}

// Described is the reverse of Ref, while the journal is restored.
func (t *Table) Described(ref uint64) *Holder { return t.described[ref] }

// Living is Described for a holder that was alive when the record was written.
func (t *Table) Living(ref uint64) *Holder {
	h := t.described[ref]
	if h != nil {
		t.enter(h).life.recorded = true
	}
	return h
}

// Save implements state.Part. A holder is saved by those who refer to it.
func (t *Table) Save() {}

// Restore implements state.Part.
func (t *Table) Restore(record journal.Record) error {
	switch r := record.(type) {
	case *journal.Holder:
		if r.Key == 0 {
			return journal.ErrInconsistent
		}
		h := t.described[r.Key]
		if h == nil {
			h = &Holder{key: r.Key, PID: r.PID, UID: r.UID, Cgroup: r.Cgroup, ended: r.Ended}
			t.described[r.Key] = h
		}
		h.Comm, h.savedIn = r.Comm, t.State.Journal.Epoch()
	case *journal.Died:
		h := t.described[r.Holder]
		if h != nil {
			h.ended = r.Ended
		}
		if h.Alive() {
			t.remove(h)
		}
	default:
		return errors.ErrUnsupported
	}
	return nil
}

// Resume has the restored holders watched again, beside the serving of requests.
// Until its turn comes, each counts as alive.
func (t *Table) Resume() {
	restored := slices.Collect(maps.Values(t.byKey))
	t.described = nil
	t.recovering = make(chan struct{})
	go func() {
		for _, h := range restored {
			if h.IsCgroup() {
				t.State.Do(func() { t.rewatchCgroup(h) })
			} else {
				t.rewatchProcess(h)
			}
		}
		t.State.Do(func() {
			close(t.recovering)
			t.recovering = nil
		})
	}()
}

func (t *Table) rewatchCgroup(h *Holder) {
	found, err := t.openCgroup(h.Cgroup, h.UID)
	if found.emptied() {
		t.died(found)
	}
	if h.Alive() && found != h && (err == nil || proc.Vanished(err) && len(t.hierarchy) > 0) {
		t.died(h)
	}
}

// rewatchProcess is called without the lock.
func (t *Table) rewatchProcess(h *Holder) {
	p, err := proc.Find(h.PID)
	t.State.Lock()
	defer t.State.Unlock()
	if err == nil && processKey(p) == h.key && h.Alive() {
		t.adopt(p, h.UID)
		return
	}
	if err == nil {
		unix.Close(p.FD) // another process has the pid by now
	}
	if (err == nil || proc.Vanished(err)) && h.Alive() && !h.watched() {
		t.died(h)
	}
}
