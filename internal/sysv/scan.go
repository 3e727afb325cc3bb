package sysv

import (
	"time"

	"shmgc/gc"
	"shmgc/internal/holders"
)

// scanEvery is how often sysv=all looks, since nothing announces a segment.
const scanEvery = time.Second

func (t *Tracker) scans(ns *namespace) bool {
	return ns == t.own && t.All || t.containers[ns.inode] != nil
}

// SpareExisting keeps for good the segments that sysv=all would take for new.
func (t *Tracker) SpareExisting() error {
	if !t.All {
		return nil
	}
	all, err := All()
	for _, info := range all {
		if s := t.known(t.own, info); s != nil {
			if s.Flags&gc.Unclaimed != 0 {
				t.Collector.Mark(&s.Object, gc.Foreign)
			}
			continue
		}
		if err := t.add(&segment{ns: t.own, info: info, payer: info.Perm.Cuid}, gc.Foreign, nil); err != nil {
			return err
		}
	}
	return err
}

// Watch tracks every new segment in the namespaces that are scanned, for sysv=all.
// It is called without the lock, and never returns.
func (t *Tracker) Watch() {
	for range time.Tick(scanEvery) {
		t.Scan()
	}
}

// Scan is one round of Watch.
func (t *Tracker) Scan() {
	t.State.Lock()
	defer t.State.Unlock()
	var all []Info
	if t.All {
		holders.Background(t.State).Aside(func() { all, _ = All() }) // the next round tries again
	}
	if t.All { // still
		t.takeIn(t.own, all)
	}
	t.scanContainers()
}

// takeIn acts on a list of the segments in ns. It steps aside.
func (t *Tracker) takeIn(ns *namespace, all []Info) {
	for _, info := range all {
		s := ns.segments[info.ID]
		fresh := s == nil || !s.info.Same(info) || s.Flags&gc.Unclaimed != 0
		attached := info.Atime != 0 && (fresh || s.Flags&gc.Foreign == 0 && (info.Lpid != s.adopted || info.Lpid == 0))
		if fresh || attached {
			t.adopt(ns, info, fresh, attached)
		}
	}
	if len(ns.segments) > len(all) {
		t.prune()
	}
}

// adopt makes holders of the two processes that the kernel names: a segment's
// creator, and the last to attach or detach it.
func (t *Tracker) adopt(ns *namespace, info Info, creator, attacher bool) {
	var users []holders.Sighting
	if creator {
		users = append(users, t.Holders.Lookup(holders.Background(t.State), int(info.Cpid)))
	}
	if attacher {
		users = append(users, t.Holders.Lookup(holders.Background(t.State), int(info.Lpid)))
	}
	if known := t.namespaces[ns.inode]; known != nil { // it may have been pruned and made anew
		ns = known
	}
	var now Info
	err := t.within(ns, func() (err error) {
		now, err = Stat(info.ID)
		return err
	})
	if err != nil || !now.Same(info) {
		return
	}
	s, err := t.record(ns, now, info.Perm.Cuid)
	if err != nil || !creator && s.Flags&gc.Unclaimed != 0 {
		return
	}
	if s.Flags&gc.Reported != 0 && !creator && now.Lpid == s.info.Lpid && now.Atime == s.info.Atime {
		users, attacher = nil, false // that attach had ended before the dry run's report
	}
	for i, seen := range users {
		role, isKnown := gc.Opener, !seen.Vanished && !seen.Unsure
		if creator && i == 0 {
			role = gc.Maker
		}
		if isKnown {
			t.Collector.HoldSighted(&s.Object, seen, role)
		} else if role == gc.Maker {
			t.Collector.Mark(&s.Object, gc.LeftCleanly) // nobody knows how it ended
		}
	}
	if attacher {
		t.Collector.NoteUse(&s.Object, nil) // it may have ended before the scan
	}
	lastUserIsKnown := s.Last != nil && s.Last.PID == int(info.Lpid)
	if s.State() != gc.Held && !lastUserIsKnown {
		t.Collector.Mark(&s.Object, gc.LeftCleanly) // nobody knows how its last process ended
	}
	if creator && users[0].Holder != nil {
		t.Collector.Attribute(&s.Object, users[0].Holder)
	}
	s.adopted = info.Lpid
	t.save(s)
	t.Collector.Unmark(&s.Object, gc.Unclaimed)
}
