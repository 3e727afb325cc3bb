package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// This file is what requests have to do for directories and sockets to be collected.

// making is who makes an inode that is not opened as it is made.
type making struct {
	maker  *holders.Holder
	act    gc.Act
	socket uint64 // the inode number of the socket that is being bound, or 0
}

// prepareToMake looks at the caller who makes an inode of a type. It steps aside.
func (f *filesystem) prepareToMake(r *fusedev.Request, fileType uint32) making {
	f.useDirectory(r, r.Header().NodeId)
	m := making{maker: f.identifyMaker(r), act: gc.Act{Access: gc.ForReading}}
	if dir := f.table.Known(r.Header().NodeId); dir != nil {
		m.act.InMortalDirectory = mayGo(dir)
	}
	if fileType == unix.S_IFSOCK {
		if call, ok := f.call(r, func(c proc.Call) bool { return c.Op == proc.OpBind }); ok {
			m.socket = call.Socket()
		}
		m.act.Unbound = m.socket == 0
	}
	return m
}

// recordMade is files.Table.Made for such an inode.
func (f *filesystem) recordMade(id uint64, st *unix.Stat_t, name files.Name, m making) *files.Node {
	n := f.table.Made(id, st, name, m.act, m.maker)
	if m.socket != 0 {
		f.table.Bound(n, m.socket)
	}
	return n
}

// useDirectory makes a holder of a caller who is about to put a name in a directory. It steps aside.
func (f *filesystem) useDirectory(r *fusedev.Request, id uint64) {
	dir := f.table.Known(id)
	if dir == nil || !dir.Collectable() {
		return
	}
	if caller := f.Holders.Unchanged(r.Thread()); !f.Collector.Holds(&dir.Object, caller) {
		f.table.Tell(dir, gc.Act{Deed: gc.Needed}, holders.Sighting{Holder: f.Holders.Identify(r)})
	}
}

// meetDataless comes before a caller learns of the directory, socket or FIFO n by
// its name. It reports whether the caller's view may be stale now.
func (f *filesystem) meetDataless(r *fusedev.Request, n *files.Node, name files.Name) (stale bool) {
	if !n.Flags.MayGo() || n.Type == unix.S_IFLNK {
		return false
	}
	f.Holders.Refresh(r)
	// No survey would see that it waits in open for the other end, or that it will open n again.
	if n.IsFIFO() {
		f.table.Tell(n, gc.Act{Deed: gc.Needed}, holders.Sighting{Holder: f.Holders.Identify(r)})
		return true
	}
	if !n.IsDir() && !n.Unheld() {
		return true
	}
	call, _ := f.call(r, func(proc.Call) bool { return true })
	switch {
	case call.Op == proc.OpBind && !n.IsDir():
		f.table.SurveyFor(r, n)
		f.reclaim(r, n)
	case call.Op == proc.OpMkdir && n.IsDir():
		// Whoever finds that it exists already goes on as if they had made it.
		if call, _ = f.callWithPaths(r, func(proc.Call) bool { return true }); call.EndsIn(name.Base) {
			f.remade(n, f.identifyMaker(r))
		}
	case call.Op == proc.OpEnter:
		f.table.Entering(n)
	}
	return true
}

// remade records that a caller counts as a maker of the directory n, if that is still there.
func (f *filesystem) remade(n *files.Node, caller *holders.Holder) {
	if n.Collectable() {
		f.table.Tell(n, gc.Act{Deed: gc.Made}, holders.Sighting{Holder: caller})
	}
}

// noteOutsider keeps a directory for good if the caller who looks at it is outside
// the daemon's pid namespace, where no survey would see that it has gone in.
func (f *filesystem) noteOutsider(r *fusedev.Request, n *files.Node) {
	if r.Thread().ID == 0 && mayGo(n) {
		f.Collector.Mark(&n.Object, gc.Unidentified)
	}
}

// mayGo reports whether n is a directory that may be collected one day.
func mayGo(n *files.Node) bool {
	return n.IsDir() && n.Tracked() && n.Flags.MayGo()
}

// cacheTimeOf is how long the kernel may trust a name of n. It asks each time
// about a directory that may soon go, so that no chdir is missed, and about a FIFO
// that may go at all, since the kernel opens that without a word.
func cacheTimeOf(n *files.Node) time.Duration {
	if n.IsDir() && n.Unheld() || n.IsFIFO() && n.Flags.MayGo() || isMuslSemaphore(n) {
		return 0
	}
	return cacheTime
}

// attrTimeOf is cacheTimeOf for the attributes. Without those the kernel lets
// nobody into a directory, so no outsider is missed.
func attrTimeOf(n *files.Node) time.Duration {
	if mayGo(n) && !proc.SeesAll() {
		return 0
	}
	return cacheTimeOf(n)
}
