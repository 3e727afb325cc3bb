package sysv

import (
	"time"

	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// scanEvery is how often sysv=all looks, since nothing announces a segment.
const scanEvery = time.Second

func (t *Tracker) scans(ns *namespace) bool { return ns == t.own && t.All }

// SpareExisting keeps for good the segments that sysv=all would take for new.
func (t *Tracker) SpareExisting() error {
	if !t.scans(t.own) {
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
		t.State.Lock()
		s := t.own.segments[info.ID]
		fresh := s == nil || !s.info.Same(info) || s.Flags&gc.Unclaimed != 0
		attached := info.Atime != 0 && (fresh || s.Flags&gc.Foreign == 0 && (info.Lpid != s.adopted || info.Lpid == 0))
		t.State.Unlock()
		if fresh || attached {
			t.adopt(info, fresh, attached)
		}
	}
	t.State.Lock()
	defer t.State.Unlock()
	if len(t.own.segments) > len(all) {
		t.prune()
	}
}

// adopt makes holders of the two processes that the kernel names: a segment's
// creator, and the last to attach or detach it.
func (t *Tracker) adopt(info Info, creator, attacher bool) {
	var found [2]*holders.Holder
	unknown := false
	for i, pid := range [2]int32{info.Cpid, info.Lpid} {
		if i == 0 && !creator || i == 1 && !attacher {
			continue
		}
		h, err := t.Holders.Find(int(pid))
		found[i] = h
		// Pid 0 is a process outside the daemon's pid namespace.
		unknown = unknown || pid == 0 || err != nil && !proc.Vanished(err)
	}

	t.State.Lock()
	defer t.State.Unlock()
	now, err := Stat(info.ID)
	if err != nil || !now.Same(info) {
		return
	}
	s, err := t.record(t.own, now, info.Perm.Cuid)
	if err != nil || !creator && s.Flags&gc.Unclaimed != 0 {
		return
	}
	for _, h := range found {
		if h != nil {
			t.Collector.Hold(&s.Object, h, gc.Opener)
		}
	}
	if unknown {
		t.Collector.Mark(&s.Object, gc.Unidentified)
	}
	lastUserIsKnown := s.Last != nil && s.Last.PID == int(info.Lpid)
	if s.State() != gc.Held && !lastUserIsKnown {
		t.Collector.Mark(&s.Object, gc.LeftCleanly) // nobody knows how its last process ended
	}
	if found[0] != nil {
		t.Collector.Attribute(&s.Object, found[0])
	}
	s.adopted = info.Lpid
	t.save(s)
	t.Collector.Unmark(&s.Object, gc.Unclaimed)
}
