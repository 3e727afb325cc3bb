package collector

import (
	"errors"
	"math"

	"github.com/dgraph-io/ristretto/v2"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// Identify returns the process of a thread that is blocked in a request, ready
// to Hold t, or nil if it cannot be identified. t may be nil for something new.
// It may step aside.
func (c *Collector) Identify(tid, uid uint32, t Thing) *Holder {
	h, fresh := c.caller(tid, uid)
	if h == nil || h.resolved && t != nil && h.Holds(&t.Record().Object) {
		return h
	}
	if c.config.Holders == "opener" {
		h.resolved = true
		return h
	}
	// Nothing announces an exec or a move to another cgroup. A shell's child
	// that has exec'd must not make the shell a holder, so look again.
	if h.stat.Forked && !fresh {
		if stat, err := proc.ReadStat(h.Value.PID); err == nil && !stat.Forked {
			h.stat, h.family = stat, nil
			h.Value.rename(stat.Comm)
		}
	}
	if !h.resolved {
		h.resolved = c.findFamily(h)
	}
	if c.config.Holders == "cgroup" {
		groups, err := proc.ReadCgroups(int(tid))
		if err != nil || !c.findCgroup(h, groups) {
			h.resolved = false
		}
	}
	return h
}

// Who describes the process of a thread that is blocked in a request, if it can.
func (c *Collector) Who(tid, uid uint32) *Who {
	if h, _ := c.caller(tid, uid); h != nil {
		return h.Value
	}
	return nil
}

func (c *Collector) caller(tid, uid uint32) (h *Holder, fresh bool) {
	if tid == 0 { // outside the daemon's pid namespace
		return nil, false
	}
	// After this, a known pid is still the process it was: a death is queued
	// before the pid can be used again.
	c.reap()
	if h := c.holders.byPID[int(tid)]; h != nil {
		return h, false
	}
	if h := c.holders.threads.get(tid); h != nil {
		return h, false
	}
	p, err := proc.Caller(int(tid), uid)
	if err != nil {
		return nil, false
	}
	if h = c.adopt(p, uid); h != nil && p.PID != int(tid) {
		c.holders.threads.set(tid, h)
	}
	return h, true
}

func (c *Collector) findFamily(h *Holder) bool {
	var family []proc.Process
	var err error
	if pid, stat := h.Value.PID, h.stat; stat.Forked && !c.aside(func() { family, err = proc.Family(pid, stat) }) {
		return false
	}
	return c.adoptFamily(h, family) && err == nil
}

func (c *Collector) adoptFamily(h *Holder, family []proc.Process) (complete bool) {
	h.family, complete = nil, true
	for _, p := range family {
		if parent := c.adopt(p, h.Value.UID); parent != nil {
			h.family = append(h.family, parent)
		} else {
			complete = false
		}
	}
	return complete
}

// Found is a process that was looked up without the lock, and its family.
type Found struct {
	proc.Process
	family   []proc.Process
	complete bool
}

// Find looks up a process that is not blocked in a request. It may wait, so it
// is called without the lock. The result must be given to Adopt.
func Find(pid int) (Found, error) {
	p, err := proc.Open(pid)
	if err != nil {
		return Found{}, err
	}
	family, err := proc.Family(pid, p.Stat)
	return Found{p, family, err == nil}, nil
}

// Adopt is Identify for a process from Find.
func (c *Collector) Adopt(f Found) *Holder {
	c.reap()
	h := c.adopt(f.Process, f.UID)
	if h == nil || c.config.Holders == "opener" {
		for _, p := range f.family {
			unix.Close(p.FD)
		}
		if h != nil {
			h.resolved = true
		}
		return h
	}
	h.resolved = c.adoptFamily(h, f.family) && f.complete
	if c.config.Holders == "cgroup" && !c.findCgroup(h, f.Cgroups) {
		h.resolved = false
	}
	return h
}

// Hold makes h and all who count with it holders of t. If any of them is
// unknown or cannot be recorded, t is kept for good.
func (c *Collector) Hold(t Thing, h *Holder) {
	known := h != nil && h.resolved
	if h != nil {
		known = c.hold(t, h) && c.hold(t, h.cgroup) && known
		for _, parent := range h.family {
			known = c.hold(t, parent) && known
		}
	}
	if !known {
		c.Mark(t, gc.Unidentified, true)
	}
}

// Inherit makes the holders of from holders of t too, and its maker t's.
func (c *Collector) Inherit(t, from Thing) {
	known := from.Record().Flags&gc.Unidentified == 0
	for _, h := range from.Record().Holders() {
		known = c.hold(t, c.holders.byKey[h.Value.key]) && known
	}
	c.Attribute(t, from.Record().maker)
	if !known {
		c.Mark(t, gc.Unidentified, true)
	}
}

func (c *Collector) hold(t Thing, h *Holder) bool {
	o := &t.Record().Object
	if h == nil || h.dead || o.State() == gc.Untracked || h.Holds(o) {
		return true
	}
	if !c.holders.holds.Take(h.Value.UID) {
		return false
	}
	c.machine.Hold(o, &h.Holder)
	source, key := t.Ref()
	c.Journal.Put(journal.Hold, source, key, c.saveWho(h.Value))
	return true
}

// threadCache spares a /proc read for each request of a thread that is not its
// process's first. It may drop or refuse entries, which costs only that read.
type threadCache struct {
	cache *ristretto.Cache[uint32, *Holder]
	added int
}

const maxThreads = 8192

func (t *threadCache) get(tid uint32) *Holder {
	h, _ := t.cache.Get(tid) // a nil cache is empty
	if h == nil || h.dead {
		return nil
	}
	// Signal 0 tells whether the thread still belongs to that process.
	if err := unix.Tgkill(h.Value.PID, int(tid), 0); err != nil && !errors.Is(err, unix.EPERM) {
		return nil
	}
	return h
}

func (t *threadCache) set(tid uint32, h *Holder) {
	if t.cache == nil {
		t.cache, _ = ristretto.NewCache(&ristretto.Config[uint32, *Holder]{ // fails only for a bad config
			NumCounters: 4 * maxThreads, MaxCost: maxThreads, BufferItems: 64, IgnoreInternalCost: true,
			TtlTickerDurationInSec: math.MaxInt32, // no entry expires, so never wake up for it
		})
	}
	// A full cache prefers the entries that were read before, which here are
	// those of dead threads.
	if t.added++; t.added == maxThreads {
		t.cache.Clear()
		t.added = 0
	}
	t.cache.Set(tid, h, 1)
	t.cache.Wait()
}
