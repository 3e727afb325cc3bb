package files

import (
	"errors"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/lease"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// This file is about directories and sockets, which take no lease: see survey.go.

// emptySize is the size that tmpfs gives a directory without entries.
const emptySize = 40

var errNotSurveyed = errors.New("it is not known yet whether it is in use")

// Bound records the inode number of the socket that is being bound to n. Through
// a mount that is the only way to tell later whether it is still there.
func (t *Table) Bound(n *Node, socket uint64) {
	t.sockets[n] = socket
	t.config.State.Journal.Append(&journal.Bound{In: t.in(), Node: n.ID, Socket: socket})
}

// UsedDirectory makes a process that has put a name in dir a holder of it, since it may do so again.
func (t *Table) UsedDirectory(dir *Node, h *holders.Holder, role gc.Role) {
	if dir.Collectable() {
		delete(t.surveyor.waiting, dir)
		t.config.Collector.Hold(&dir.Object, h, role)
	}
}

// FoundFIFO makes a holder of a process that has looked n up. No survey would see
// that it waits in open for the other end, or that it will open n again.
func (t *Table) FoundFIFO(n *Node, h *holders.Holder) {
	if n.Collectable() {
		delete(t.surveyor.waiting, n)
		t.config.Collector.Hold(&n.Object, h, gc.Opener)
	}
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

// InspectDataless is Inspect for a directory or a socket.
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
	isWatched := t.config.Device == 0
	if isWatched && n.IsDir() && !proc.SeesAll() { // nothing tells a watcher of an outsider's chdir
		seen.Lasting |= gc.Unidentified
	}
	isBoundInStore := isWatched && !n.IsDir()
	if isBoundInStore && seen.Facts.Use == gc.Unused {
		seen.Facts.Use = inode.Binding()
	}
	if seen.Facts.Use == gc.Unused && n.State() == gc.Orphan && !t.isSurveyed(n) {
		t.awaitSurvey(n)
		seen.Facts.Use = gc.Unconfirmed
	}
	seen.Remove = func(done func()) error { return t.removeDataless(n, names, inode, done) }
	return seen, nil
}

func (t *Table) removeDataless(n *Node, names []Name, inode lease.Dataless, done func()) error {
	if !t.isSurveyed(n) {
		t.awaitSurvey(n)
		return errNotSurveyed
	}
	for _, name := range names {
		if err := t.config.Store.AsOwner(func() error { return t.inDir(name, inode.Remove) }); err != nil {
			return err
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
	done()
	return nil
}
