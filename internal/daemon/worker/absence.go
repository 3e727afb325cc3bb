package worker

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/fanotify"
)

// accountForAbsence keeps for good what may have gained a holder while the
// directory was handed back, since programs then reached the store unseen.
func (w *mountWorker) accountForAbsence() {
	absence := w.hello.Absence
	w.hello.Absence = nil
	w.segments.DoubtUsedSince(absence.Since)
	if _, isObserved := w.inherited[link.FDOpens]; !isObserved {
		if w.hello.Covered {
			w.files.DoubtAll()
		}
		return
	}
	delete(w.inherited, link.FDOpens)
	defer func() { go unix.Close(link.FDOpens) }() // which takes milliseconds
	buffer := make([]byte, 64<<10)
	opens := fanotify.Group(link.FDOpens)
	for taken := 0; ; {
		size := opens.Read(buffer)
		if size == 0 {
			return
		}
		for event := range fanotify.Events(buffer[:size]) {
			taken++
			if event.Mask&fanotify.Overflow != 0 || taken > 2*fanotify.QueueLength() {
				w.files.DoubtAll()
				return
			}
			if event.PID != os.Getpid() && !slices.Contains(absence.Workers, event.PID) {
				w.files.Doubt(w.store.IDOf(event.File.Generation, event.File.Inode), event.PID)
			}
		}
	}
}
