package holders

import (
	"errors"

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

// Save implements state.Part. A holder is described when something refers to it.
func (t *Table) Save() {
	for _, h := range t.byKey {
		t.saveStarter(h)
	}
}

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
	case *journal.Starter:
		return t.restoreStarter(r)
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
