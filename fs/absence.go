package fs

import "shmgc/gc"

// While a mount is stopped, programs reach a covered store without asking it.

// Doubt keeps a file for good that the process pid has opened like that, unless it is a holder.
func (f *filesystem) Doubt(id uint64, pid int) {
	if n := f.table.Known(id); n != nil && n.Collectable() && !n.HeldByPID(pid) {
		f.Collector.Mark(&n.Object, gc.Unidentified)
	}
}

// DoubtAll keeps every file for good, since it is not known which were opened.
func (f *filesystem) DoubtAll() { f.table.MarkAll(gc.Unidentified) }
