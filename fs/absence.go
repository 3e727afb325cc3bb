package fs

import "shmgc/gc"

// While a mount is stopped, programs reach a covered store without asking it.

// Doubt keeps a file for good that the process pid has opened like that, unless it
// is a holder. And then its other plain files may belong with that one.
func (f *filesystem) Doubt(id uint64, pid int) {
	n := f.table.Known(id)
	if n != nil && n.HeldByPID(pid) {
		return
	}
	if n != nil && n.Collectable() {
		f.Collector.Mark(&n.Object, gc.Unidentified)
	}
	if !f.doubted[pid] {
		f.doubted[pid] = true
		f.table.NoteBlindness()
		f.table.Unplace(pid)
	}
}

// DoubtAll keeps every file for good, since it is not known which were opened.
func (f *filesystem) DoubtAll() {
	f.table.NoteBlindness()
	f.table.MarkAll(gc.Unidentified)
}
