package sysv

import (
	"errors"

	"shmgc/internal/collector"
	"shmgc/internal/state/journal"
)

func (s *segment) save() {
	i := s.info
	s.t.c.Journal.Put(journal.Segment, s.serial, s.ns.inode, uint64(s.payer), uint64(s.tid), uint64(i.ID+1),
		uint64(i.Key()), i.Segsz, uint64(i.Cpid), uint64(i.Ctime),
		uint64(i.Perm.Cuid), uint64(i.Perm.Uid), uint64(i.Perm.Gid), uint64(i.Perm.Mode), uint64(s.adopted))
}

func (s *segment) saveGone() { s.t.c.Journal.Put(journal.SegmentGone, s.serial) }

// Save implements collector.Source.
func (t *Tracker) Save() {
	for _, s := range t.bySerial {
		s.save()
		t.c.SaveThing(s)
	}
}

// Thing implements collector.Source.
func (t *Tracker) Thing(key uint64) collector.Thing {
	if s := t.bySerial[key]; s != nil {
		return s
	}
	return nil
}

// Restore implements collector.Source.
func (t *Tracker) Restore(r *journal.Record) error {
	if r.Kind == journal.SegmentGone {
		t.drop(t.bySerial[r.Uint()])
		return nil
	} else if r.Kind != journal.Segment {
		return errors.ErrUnsupported
	}
	s := &segment{serial: r.Uint(), ns: t.namespace(r.Uint()), payer: uint32(r.Uint()), tid: uint32(r.Uint())}
	i, p := &s.info, &s.info.Perm
	i.ID, p.Key, i.Segsz, i.Cpid, i.Ctime = int(r.Uint())-1, int32(r.Uint()), r.Uint(), int32(r.Uint()), int64(r.Uint())
	p.Cuid, p.Uid, p.Gid, p.Mode = uint32(r.Uint()), uint32(r.Uint()), uint32(r.Uint()), uint32(r.Uint())
	s.adopted = int32(r.Uint())
	if old := t.bySerial[s.serial]; old != nil {
		old.info, old.adopted = s.info, s.adopted
		return nil
	}
	t.serial = max(t.serial, s.serial)
	t.quota.Force(s.payer)
	t.insert(s)
	return nil
}
