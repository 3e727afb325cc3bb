package worker

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/checked"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// manyFailed begins the warnings about a link.Drop.
const manyFailed = "many workers in a row have failed"

func (w *worker) isFirst() bool { return w.hello.Restarts == 0 }

// restore takes over the predecessor's state, and calls resumeEngine with the lock.
// State that cannot be read whole is not used at all, since the part that is missing
// may be a holder: then everything that exists is kept, as if it had been there first.
func (w *worker) restore(config mountopts.Config, addEngine lastPart, resumeEngine func(format int, stateLost bool)) error {
	j, err := journal.Open([2]int{link.FDJournalA, link.FDJournalB})
	if err != nil {
		return err
	}
	w.parts, err = assemble(config, j, w.log, w.hello.Dir != control.Everywhere, addEngine)
	if err != nil {
		return err
	}
	if w.isFirst() {
		return w.begin(nil, func() { resumeEngine(0, false) })
	}
	saved, unreadable := j.Saved()
	if w.hello.Drop == link.DropState {
		unreadable = errors.New(manyFailed + " with it")
	}
	if unreadable == nil {
		unreadable = w.state.Restore(saved, false)
	}
	if unreadable == nil {
		checked.CrashAt(checked.AfterRestore)
		format := journal.VersionOf(saved)
		return w.resume(format, func() { resumeEngine(format, false) })
	}

	w.discard()
	w.parts, err = assemble(config, j, w.log, w.hello.Dir != control.Everywhere, addEngine)
	if err != nil {
		return err
	}
	_ = w.state.Restore(saved, true) // whatever comes before the damage helps
	return w.begin(unreadable, func() {
		resumeEngine(0, true)
		wishful, pinsDirectory := salvage(saved)
		for _, site := range wishful {
			w.watcher.KeepWishes(site)
		}
		if pinsDirectory {
			w.dryRunForLostPins()
		}
	})
}

// dryRunForLostPins spares what a lost pin would have kept. A pin on a file needs
// no such care, since every file that exists is kept, but one on a directory also
// covers later files.
func (w *worker) dryRunForLostPins() {
	w.config.DryRun = true
	w.configure(w.config)
	w.history.Warn("a pin on a directory was lost, so dry_run is set; pin it again, and then remount with nodry_run")
}

// salvage reads a journal as far as it can. It returns the sites that have asked
// for anything, by their source, and whether a directory elsewhere may be pinned.
func salvage(saved []byte) (wishful map[uint64]journal.Site, pinsDirectory bool) {
	wishful = map[uint64]journal.Site{}
	pinned, isFile := map[journal.Ref]bool{}, map[uint64]bool{}
	_ = journal.Replay(saved, false, func(record journal.Record) error {
		switch r := record.(type) {
		case *journal.Site:
			if r.OptedOut || r.Terms != "" { // one that has gone is ended again
				wishful[r.Source] = *r
			}
		case *journal.Node:
			isFile[r.ID] = r.Type != unix.S_IFDIR
		case *journal.Object:
			pinned[r.Ref] = gc.Flags(r.Flags)&gc.AnyPin != 0
		}
		return nil
	})
	for ref, isPinned := range pinned {
		if isPinned && !isFile[ref.Key] && collector.SourceID(ref.Source) != collector.Segments && !wishful[ref.Source].OptedOut {
			return wishful, true
		}
	}
	return wishful, false
}
