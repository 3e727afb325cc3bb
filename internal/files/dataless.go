package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/lease"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// This file is about directories, sockets, FIFOs and symlinks, which take no lease: see survey.go.

// emptySize is the size that tmpfs gives a directory without entries.
const emptySize = 40

// Bound records the inode number of the socket that is being bound to n. Through
// a mount that is the only way to tell later whether it is still there.
func (t *Table) Bound(n *Node, socket uint64) {
	t.sockets[n] = socket
	t.config.State.Journal.Append(&journal.Bound{In: t.in(), Node: n.ID, Socket: socket})
}

// Vacated has a directory looked at again if a client may have emptied it.
func (t *Table) Vacated(dir *Node) {
	if dir != nil && dir.Collectable() && dir.children == 0 {
		delete(t.surveyor.waiting, dir)
		t.config.Collector.Changed(&dir.Object)
	}
}

// Collected is Vacated for the collector's own removal of a name, which starts no new grace.
func (t *Table) Collected(name Name) {
	if name.Dir.Collectable() && name.Dir.children == 0 {
		t.config.Collector.Emptied(&name.Dir.Object)
	}
}

func flagsOfContents(st *unix.Stat_t) gc.Flags {
	if st.Mode&unix.S_IFMT == unix.S_IFDIR && st.Size > emptySize {
		return gc.Occupied
	}
	return 0
}

// InspectDataless is Inspect for what is not a regular file.
func (t *Table) InspectDataless(n *Node) (seen collector.Inspection, err error) {
	t.config.Engine.LetGo(n)
	fd, err := t.Open(n, unix.O_PATH)
	if errors.Is(err, unix.ESTALE) {
		return seen, collector.ErrGone
	}
	if err != nil {
		return seen, err
	}
	inode := lease.NewDataless(fd)
	if inode.Stat.Nlink == 0 {
		inode.Close()
		return seen, collector.ErrGone
	}
	n.Saw(&inode.Stat)
	if flagsOfContents(&inode.Stat) != 0 { // which spares a deep tree the walk up from each level
		inode.Close()
		seen.Facts = gc.Facts{Flags: gc.Occupied}
		return seen, nil
	}
	seen, names, err := t.examine(n, n.Names, inode.File)
	if err != nil {
		inode.Close()
		return seen, err
	}
	seen.Close = inode.Close
	seen.Facts.Bytes = 0
	seen.Facts.Use = t.surveyedUse(n, inode.Stat.Ino, seen.Facts.Paths)
	isWatched := t.config.Watch != nil
	if isWatched && n.IsDir() && !proc.SeesAll() { // nothing tells a watcher of an outsider's chdir
		seen.Lasting |= gc.Unidentified
	}
	isBoundInStore := isWatched && n.Type == unix.S_IFSOCK
	if isBoundInStore && seen.Facts.Use == gc.Unused {
		seen.Facts.Use = inode.Binding()
	}
	if seen.Facts.Use == gc.Unused && n.State() == gc.Orphan && !t.isSurveyed(n) {
		t.awaitSurvey(n)
		seen.Facts.Use = gc.Unconfirmed
	}
	seen.Remove = func() error { return t.removeDataless(n, names, inode) }
	return seen, nil
}

func (t *Table) removeDataless(n *Node, names []Name, inode lease.Dataless) error {
	if !t.isSurveyed(n) {
		t.awaitSurvey(n)
		return collector.ErrWanted
	}
	for _, name := range names {
		if err := t.config.Store.AsOwner(func() error { return t.inDir(name, inode.Remove) }); err != nil {
			return Refusal(err)
		}
		if n.IsDir() {
			t.RememberDir(n, name, &inode.Stat)
		} else {
			t.Remember(n, name, inode.Stat.Uid, 0)
		}
		t.DropName(name)
		t.Collected(name)
		t.config.Engine.Stale(name.Dir)
	}
	return nil
}
