package collector

import (
	"crypto/sha256"
	"encoding/binary"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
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
	size        int64
	maker, last *Who
}

func (c *Collector) tolerant() bool { return c.config.Unlink == "tolerant" }

// Remember records that a name of t was removed.
func (c *Collector) Remember(key NameKey, t Thing, owner uint32, size int64) {
	if c.tolerant() {
		r := gc.Removal[NameKey, Removed]{Name: key, At: now(), Value: Removed{owner, size, t.Record().maker, t.Record().Last}}
		c.removed.Remember(key, r.Value, r.At)
		c.saveRemoval(r)
	}
}

// Revive records that a name exists again.
func (c *Collector) Revive(key NameKey) {
	if c.removed.Forget(key) {
		c.Journal.Put(journal.Revived, key)
	}
}

// Recall returns what is known of a name that was removed lately.
func (c *Collector) Recall(key NameKey) (Removed, bool) {
	r, ok := c.removed.Recall(key, now())
	return r, ok && c.tolerant()
}

// Forgive decides whether the caller's unlink of a missing name succeeds. The
// kernel has checked that the caller may remove it.
func (c *Collector) Forgive(key NameKey, path string, tid, uid uint32) bool {
	r, ok := c.removed.Forgive(key, now())
	if !ok || !c.tolerant() {
		return false
	}
	seen := Sighting{Kind: control.KindFile, Name: path, Size: r.size, Owner: r.Owner}
	c.emit(newEvent(control.EventForgive, seen, r.maker, r.last, c.Who(tid, uid)))
	return true
}

// Unlinked reports an event if the caller removed t while a process outside the
// caller's own family held it. seen is called only then.
func (c *Collector) Unlinked(t Thing, tid, uid uint32, seen func() Sighting) {
	item := t.Record()
	if all := item.Holders(); len(all) == 0 || len(all) == 1 && all[0].Value.PID == int(tid) {
		return
	}
	caller, _ := c.caller(tid, uid)
	var by *Who
	own := map[*Who]bool{}
	if caller != nil {
		by, own[caller.Value] = caller.Value, true
		for _, parent := range caller.family {
			own[parent.Value] = true
		}
	}
	for _, h := range item.Holders() {
		if h.Value.PID != 0 && !own[h.Value] {
			c.emit(newEvent(control.EventUnlinkHeld, seen(), item.maker, h.Value, by))
			return
		}
	}
}
