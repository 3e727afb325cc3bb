package sysv

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/control"
)

// List fills page with the segments after cursor. A user sees their own, and
// those that ipcs would show them.
func (t *Tracker) List(page *control.PageWriter, cursor uint64, tid uint32, viewer collector.Viewer) {
	t.c.Refresh()
	if cursor == 0 {
		t.prune()
	}
	theirs, _ := t.namespaceOf(tid)
	for _, serial := range slices.Sorted(maps.Keys(t.bySerial)) {
		s := t.bySerial[serial]
		if s == nil || serial <= cursor || s.tid != 0 || s.ns != theirs && !viewer.Owns(s.info.Perm.Uid) {
			continue
		}
		if t.c.Settle(s); s.State() == gc.Untracked {
			continue
		}
		seen := s.sighting(s.info)
		e := control.Entry{
			Kind: seen.Kind, Name: control.NameOf(seen.Name), Type: "segment", Size: seen.Size, Allocated: seen.Allocated,
			UID: seen.Owner, Modified: time.Unix(s.info.Ctime, 0).UTC(),
			Key: fmt.Sprintf("0x%08x", seen.Key), Namespace: s.ns.inode,
		}
		if t.c.Describe(&e, s, seen.Facts, viewer); !page.Add(e, serial) {
			return
		}
	}
	page.Finish(t.serial)
}

// Census counts the tracked segments by state.
func (t *Tracker) Census() (total control.ByState) {
	t.prune()
	for _, s := range t.bySerial {
		if s.tid == 0 {
			seen := s.sighting(s.info)
			state, _ := t.c.Standing(s, seen.Facts)
			total.Add(state, seen.Size)
		}
	}
	return total
}

// Pin pins or unpins a segment in the namespace of thread tid.
func (t *Tracker) Pin(id int, on bool, tid, uid uint32) error {
	ns, err := t.namespaceOf(tid)
	if err != nil {
		return err
	}
	return t.within(ns, func() error {
		info, err := Stat(id)
		if err != nil {
			return err
		}
		if !collector.Viewer(uid).Admin() && !info.ownedBy(uid) {
			return unix.EPERM
		}
		s, err := t.record(ns, info, uid)
		if err == nil {
			t.c.Mark(s, gc.Pinned, on)
		}
		return err
	})
}
