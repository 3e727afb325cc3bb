package sysv

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// List returns a page of the segments after cursor. A user sees their own, and
// those that ipcs would show them. Unless tmpfs is empty, only those of its container are listed.
func (t *Tracker) List(r holders.Request, cursor uint64, tmpfs string) []byte {
	if cursor == 0 && (t.All || len(t.containers) > 0) {
		t.ScanAllSoon()
		r.Aside(t.Scan) // or else the listing is up to a second old
	}
	t.Holders.Refresh(r)
	if cursor == 0 {
		t.prune()
	}
	viewer := report.Viewer(r.Thread().UID)
	theirs, _ := t.namespaceOf(r.Thread().ID)
	var page control.PageWriter
	for _, serial := range slices.Sorted(maps.Keys(t.bySerial)) {
		s := t.bySerial[serial]
		if s == nil || serial <= cursor || s.tid != 0 || s.ns != theirs && !viewer.Owns(s.info.Perm.Uid) {
			continue
		}
		if tmpfs != "" && t.placeOf(s.ns).Tmpfs != tmpfs {
			continue
		}
		t.Collector.Settle(&s.Object)
		if s.Tracked() && !page.Add(t.describe(s, viewer, cmp.Or(theirs, t.own)), serial) {
			return page.Bytes()
		}
	}
	page.Finish(t.serial)
	return page.Bytes()
}

// nameFrom returns what the commands call s, for a reader in ns.
func (s *segment) nameFrom(ns *namespace) string {
	if s.ns == ns {
		return s.info.Name()
	}
	return control.SegmentName(s.info.ID, s.ns.inode)
}

func (t *Tracker) describe(s *segment, viewer report.Viewer, theirs *namespace) control.Entry {
	i := s.info
	e := control.Entry{
		Kind: control.KindSysV, Name: control.NameOf(s.nameFrom(theirs)), Type: "segment", Size: int64(i.Segsz), Allocated: int64(i.Segsz),
		UID: i.Perm.Uid, Modified: time.Unix(i.Ctime, 0).UTC(), Key: fmt.Sprintf("0x%08x", i.Key()), Namespace: s.ns.inode,
		Place: t.placeOf(s.ns),
	}
	report.Describe(&e, t.Collector, &s.Object, gc.Facts{Key: i.Key()}, viewer)
	return e
}

// Census counts the tracked segments by state.
func (t *Tracker) Census() (total control.ByState) {
	t.prune()
	for _, counted := range t.Count() {
		total.Merge(counted.ByState)
	}
	return total
}

// Count counts the segments by the tmpfs of their container, or under "". It follows
// Census, which has asked the kernel which of them are gone.
func (t *Tracker) Count() map[string]control.Census {
	byTmpfs := map[string]control.Census{}
	for _, s := range t.bySerial {
		if s.tid == 0 {
			state, _ := report.Standing(t.Collector, &s.Object, gc.Facts{Key: s.info.Key()})
			tmpfs := t.placeOf(s.ns).Tmpfs
			counted := byTmpfs[tmpfs]
			counted.Add(state, s.info.Perm.Uid, int64(s.info.Segsz))
			byTmpfs[tmpfs] = counted
		}
	}
	return byTmpfs
}

// Untracked counts the segments of the daemon's own namespace that it has no record of.
func (t *Tracker) Untracked() (total control.Usage) {
	all, _ := All() // or else none is known to exist
	for _, info := range all {
		if s := t.own.segments[info.ID]; s == nil || !s.info.Same(info) {
			total.Add(int64(info.Segsz))
		}
	}
	return total
}

// Pin pins or unpins the segment that an order names. Unless while is nil, the pin ends with that process.
func (t *Tracker) Pin(order control.Order, while *holders.Holder, caller proc.Thread) error {
	uid := caller.UID
	ns, err := t.namespaceOf(caller.ID)
	if order.Namespace != 0 {
		ns, err = t.namespaces[order.Namespace], nil
	}
	if err != nil {
		return err
	}
	if ns == nil {
		return unix.EINVAL
	}
	err = t.within(ns, func() error {
		info, err := Stat(order.Segment)
		if err != nil {
			return err
		}
		if !report.Viewer(uid).Admin() && !info.ownedBy(uid) {
			return unix.EPERM
		}
		s, err := t.record(ns, info, uid)
		if err != nil {
			return err
		}
		if while != nil {
			return t.Collector.PinWhile(&s.Object, while)
		}
		t.Collector.Pin(&s.Object, !order.Unpin)
		return nil
	})
	if errors.Is(err, errNoNamespace) {
		return unix.EINVAL
	}
	return err
}
