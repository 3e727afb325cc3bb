package sysv

import (
	"errors"
	"fmt"

	"shmgc/gc"
	"shmgc/internal/state/journal"
)

func (t *Tracker) save(s *segment) {
	i := s.info
	t.State.Journal.Append(&journal.Segment{
		Serial: s.ID, Namespace: s.ns.inode, Payer: s.payer, Thread: uint32(s.tid), IDPlusOne: i.ID + 1,
		Key: i.Key(), Size: i.Segsz, CreatorPID: i.Cpid, Changed: i.Ctime,
		CreatorUID: i.Perm.Cuid, UID: i.Perm.Uid, GID: i.Perm.Gid, Mode: i.Perm.Mode, Adopted: s.adopted,
	})
}

// Save implements state.Part.
func (t *Tracker) Save() {
	for _, s := range t.bySerial {
		t.save(s)
		t.Collector.SaveObject(&s.Object)
	}
}

// Restore implements state.Part.
func (t *Tracker) Restore(record journal.Record) error {
	switch r := record.(type) {
	case *journal.Segment:
		return t.restoreSegment(r)
	case *journal.SegmentGone:
		t.drop(t.bySerial[r.Serial])
		return nil
	}
	return errors.ErrUnsupported
}

func (t *Tracker) restoreSegment(r *journal.Segment) error {
	i := Info{ID: r.IDPlusOne - 1}
	i.Segsz, i.Cpid, i.Ctime = r.Size, r.CreatorPID, r.Changed
	i.Perm.Key, i.Perm.Cuid, i.Perm.Uid, i.Perm.Gid, i.Perm.Mode = int32(r.Key), r.CreatorUID, r.UID, r.GID, r.Mode
	if old := t.bySerial[r.Serial]; old != nil {
		if old.info.ID != i.ID {
			return journal.ErrInconsistent
		}
		old.info, old.adopted = i, r.Adopted
		return nil
	}
	s := &segment{ns: t.namespace(r.Namespace), payer: r.Payer, tid: int(r.Thread), info: i, adopted: r.Adopted, retimed: true}
	s.ID = r.Serial
	if t.occupant(s) != nil {
		return journal.ErrInconsistent
	}
	t.serial = max(t.serial, s.ID)
	t.quota.Force(s.payer)
	t.insert(s)
	return nil
}

// Upgrade implements state.Upgrader.
func (t *Tracker) Upgrade(int) {
	for _, s := range t.bySerial {
		t.Collector.RecallMaker(&s.Object)
	}
}

// GuessOptIns follows the Restore of a journal that does not say which segments
// were made under the shim. Where no scan could have found one, it was.
func (t *Tracker) GuessOptIns() {
	for _, s := range t.bySerial {
		t.Collector.GuessEnding(&s.Object)
		if s.tid == 0 && !t.scans(s.ns) && s.Flags&gc.Unclaimed == 0 {
			t.Collector.Mark(&s.Object, gc.OptedIn)
		}
	}
}

// occupant returns the record that has the place of s in the tables.
func (t *Tracker) occupant(s *segment) *segment {
	if s.tid != 0 {
		return t.intents[s.tid]
	}
	return s.ns.segments[s.info.ID]
}

// Check implements state.Part.
func (t *Tracker) Check() error {
	placed := len(t.intents)
	for _, ns := range t.namespaces {
		placed += len(ns.segments)
	}
	for serial, s := range t.bySerial {
		if s.ID != serial || t.occupant(s) != s || t.namespaces[s.ns.inode] != s.ns {
			return fmt.Errorf("segment %d is out of place", serial)
		}
	}
	if taken := MaxSegments - t.quota.Free(); placed != len(t.bySerial) || taken != placed {
		return fmt.Errorf("%d segments are in %d places and have taken %d units", len(t.bySerial), placed, taken)
	}
	return nil
}
