package sysv

import (
	"time"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/linux/proc"
)

// scanEvery is how often sysv=all looks, since nothing announces a segment.
const scanEvery = time.Second

func (t *Tracker) watchesAll(ns *namespace) bool { return ns == t.own && t.c.Config().SysV == "all" }

// SpareExisting keeps for good the segments that sysv=all would take for new.
func (t *Tracker) SpareExisting() error {
	if !t.watchesAll(t.own) {
		return nil
	}
	all, err := All()
	for _, info := range all {
		if err := t.add(&segment{ns: t.own, info: info, payer: info.Perm.Cuid}, gc.Foreign, nil); err != nil {
			return err
		}
	}
	return err
}

// Watch tracks every new segment in the daemon's own namespace, for sysv=all.
// It is called without the lock, and never returns.
func (t *Tracker) Watch() {
	for range time.Tick(scanEvery) {
		t.Scan()
	}
}

// Scan is one round of Watch.
func (t *Tracker) Scan() {
	all, _ := All() // the next round tries again
	for _, info := range all {
		t.c.Lock()
		s := t.own.segments[info.ID]
		fresh := s == nil || !s.info.Same(info) || s.Flags&gc.Unclaimed != 0
		attached := info.Atime != 0 && (fresh || s.Flags&gc.Foreign == 0 && (info.Lpid != s.adopted || info.Lpid == 0))
		t.c.Unlock()
		if fresh || attached {
			t.adopt(info, fresh, attached)
		}
	}
	t.c.Lock()
	defer t.c.Unlock()
	if len(t.own.segments) > len(all) {
		t.prune()
	}
}

// adopt makes holders of the two processes that the kernel names: a segment's
// creator, and the last to attach or detach it.
func (t *Tracker) adopt(info Info, creator, attacher bool) {
	var found [2]*collector.Found
	unknown := false
	for i, pid := range [2]int32{info.Cpid, info.Lpid} {
		if i == 0 && !creator || i == 1 && !attacher {
			continue
		}
		// Pid 0 is a process outside the daemon's pid namespace.
		if f, err := collector.Find(int(pid)); pid == 0 || err != nil && !proc.Vanished(err) {
			unknown = true
		} else if err == nil {
			found[i] = &f
		}
	}

	t.c.Lock()
	defer t.c.Unlock()
	var holders [2]*collector.Holder
	for i, f := range found {
		if f != nil {
			holders[i] = t.c.Adopt(*f)
			unknown = unknown || holders[i] == nil
		}
	}
	now, err := Stat(info.ID)
	if err != nil || !now.Same(info) {
		return
	}
	s, err := t.record(t.own, now, info.Perm.Cuid)
	if err != nil || !creator && s.Flags&gc.Unclaimed != 0 {
		return
	}
	for _, h := range holders {
		if h != nil {
			t.c.Hold(s, h)
		}
	}
	if unknown {
		t.c.Mark(s, gc.Unidentified, true)
	}
	if holders[0] != nil {
		t.c.Attribute(s, holders[0].Value)
	}
	s.adopted = info.Lpid
	s.save()
	t.c.Mark(s, gc.Unclaimed, false)
}
