package sysv

import "shmgc/internal/history"

// Describe implements collector.Describer.
func (t *Tracker) Describe(id uint64) (history.Subject, uint32) {
	s := t.bySerial[id]
	size := int64(s.info.Segsz)
	return history.Subject{
		Kind: history.SysV, Name: s.nameFrom(t.own), Size: size, Allocated: size, Owner: s.info.Perm.Uid, Place: t.placeOf(s.ns),
	}, s.info.Key()
}
