package history

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// NameKey stands for a name in a directory. Being a hash, it makes a remembered
// name cost the same however long it is.
type NameKey = uint64

// KeyOf returns the key of a name in the directory with this id.
func KeyOf(dir uint64, name string) NameKey {
	var buf [8 + unix.NAME_MAX]byte
	binary.LittleEndian.PutUint64(buf[:], dir)
	sum := sha256.Sum256(buf[:8+copy(buf[8:], name)])
	return binary.LittleEndian.Uint64(sum[:])
}

// Removed is what is remembered of a removed name.
type Removed struct {
	Owner       uint32
	Size        int64
	Maker, Last *holders.Holder
	// Only a directory has these: the id that it had, and who could search it.
	Dir         uint64
	Mode, Group uint32
}

// IsDir reports whether the name was a directory's, whose unlink is never forgiven.
func (r Removed) IsDir() bool { return r.Dir != 0 }

// SetTolerance says whether unlinks are forgiven, and for how long after a removal.
func (h *History) SetTolerance(tolerant bool, window time.Duration) {
	h.tolerant, h.removed.Window = tolerant, window
}

// Remember records that a name was removed.
func (h *History) Remember(key NameKey, r Removed) {
	if h.tolerant {
		now := state.Now()
		h.removed.Remember(key, r, now)
		h.saveRemoved(key, r, now)
	}
}

// Revive records that a name exists again.
func (h *History) Revive(key NameKey) {
	if h.removed.Forget(key) {
		h.state.Journal.Append(&journal.Revived{Name: key})
	}
}

// Recall returns what is known of a name that was removed lately.
func (h *History) Recall(key NameKey) (Removed, bool) {
	r, ok := h.removed.Recall(key, state.Now())
	return r, ok && h.tolerant
}

// Forgive decides whether a caller's unlink of a missing name succeeds. The
// kernel has checked that the caller may remove it.
func (h *History) Forgive(key NameKey, path string, at place.Place, caller proc.Thread) bool {
	r, ok := h.removed.Forgive(key, state.Now())
	if !ok || !h.tolerant || r.IsDir() {
		return false
	}
	h.Add(Event{
		Type: Forgive, Subject: Subject{Kind: File, Name: path, Size: r.Size, Owner: r.Owner, Place: at},
		Maker: r.Maker, Last: r.Last, By: h.holders.Caller(caller),
	})
	return true
}
