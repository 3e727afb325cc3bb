package fs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/state/journal"
)

// Save implements collector.Source.
func (f *filesystem) Save() {
	j := f.Collector.Journal
	j.Put(journal.Issued, uint64(f.pins.issued))
	j.Put(journal.Exchange, f.exchanged)
	for _, n := range f.nodes {
		if n.kind == unix.S_IFDIR {
			f.saveNode(n)
		}
	}
	for _, n := range f.nodes {
		if n.kind != unix.S_IFDIR {
			f.saveNode(n)
		}
		for _, l := range n.links {
			f.saveLink(n, l)
		}
		if n.backing != 0 {
			f.saveBacking(n)
		}
		f.Collector.SaveThing(n)
	}
	for fh, n := range f.handles {
		j.Put(journal.Opened, n.id, fh)
	}
}

// Thing implements collector.Source.
func (f *filesystem) Thing(key uint64) collector.Thing {
	if n := f.nodes[key]; n != nil {
		return n
	}
	return nil
}

// Restore implements collector.Source.
func (f *filesystem) Restore(r *journal.Record) error {
	switch r.Kind {
	case journal.Issued:
		f.pins.issued = int32(r.Uint())
	case journal.Backing:
		n := f.restoreNode(r.Uint(), unix.S_IFREG)
		n.backing = int32(r.Uint())
	case journal.Opened:
		f.opened(f.restoreNode(r.Uint(), unix.S_IFREG), r.Uint())
	case journal.Released:
		f.closed(r.Uint())
	case journal.Exchange:
		f.exchanged = r.Uint()
	case journal.Node:
		n := f.restoreNode(r.Uint(), uint32(r.Uint()))
		n.unlinked = r.Uint() != 0
		n.large = true
	case journal.NodeGone:
		n := f.nodes[r.Uint()]
		if n == nil || n == f.root || n.State() != gc.Untracked || len(n.links) > 0 || n.handles > 0 || n.children > 0 {
			return journal.ErrInconsistent
		}
		delete(f.nodes, n.id)
	case journal.Link:
		n, dir := f.nodes[r.Uint()], f.nodes[r.Uint()]
		if n == nil || dir == nil {
			return journal.ErrInconsistent
		}
		f.addLink(n, link{dir, r.Text()})
	case journal.Unlink:
		f.dropLink(link{f.nodes[r.Uint()], r.Text()})
	default:
		return errors.ErrUnsupported
	}
	return nil
}

func (f *filesystem) restoreNode(id uint64, kind uint32) *node {
	if n := f.nodes[id]; n != nil {
		return n
	}
	return f.addNode(id, kind)
}

// Inherited is what a worker takes over besides the journal.
type Inherited struct {
	Kept      map[uint64]int // the descriptors that the supervisor kept, by node
	NextID    int32          // a backing id higher than any given before
	StateLost bool           // only the frozen records could be read, if any
}

// Resume tidies up after the last worker, which may have died at any point.
func (f *filesystem) Resume(from Inherited) {
	f.stateLost = from.StateLost
	f.Store.Calibrate()
	for id, fd := range from.Kept {
		if n := f.nodes[id]; n != nil && n.handles > 0 || from.StateLost {
			n = f.restoreNode(id, unix.S_IFREG)
			n.fd, n.kept = int32(fd), true
			f.Collector.FDs.Force(n.payer)
		} else {
			unix.Close(fd)
			f.Keep(id, -1)
		}
	}
	// A registration that was made but never recorded would pin its file for good.
	const most = 1 << 20
	for id := max(f.pins.issued+1, from.NextID-most); id < from.NextID; id++ {
		f.Conn.CloseBacking(id)
	}
	f.pins.issued = from.NextID
	f.Collector.Journal.Put(journal.Issued, uint64(from.NextID))
	for _, n := range f.nodes {
		switch {
		case from.StateLost && n != f.root && n.handles == 0 && n.fd < 0:
			f.dropNode(n)
		case from.StateLost && n != f.root:
			f.Collector.Track(n, gc.Foreign, nil)
		case n.handles == 0 && !n.unlinked:
			f.unpin(n)
		}
	}
	if from.StateLost && !f.Store.ByID {
		f.rediscover(f.root, 0)
	}
}

// rediscover enters all that is below dir in the table. Where the store does not
// open by id, a file that the kernel knows can be reached only by its name.
func (f *filesystem) rediscover(dir *node, depth int) {
	fd, err := f.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	stream := os.NewFile(uintptr(fd), "directory")
	names, _ := stream.Readdirnames(-1) // what is missed stays stale
	stream.Close()
	for _, name := range names {
		var st unix.Stat_t
		if _, n, err := f.resolve(dir.id, name, &st); err == nil && n.kind == unix.S_IFDIR && depth < maxDepth {
			f.rediscover(n, depth+1)
		}
	}
}
