package fs

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/state/journal"
)

// Save implements state.Part.
func (f *filesystem) Save() {
	j := f.State.Journal
	j.Append(&journal.Issued{ID: f.anchors.issued})
	j.Append(&journal.Exchange{Request: f.exchanged})
	for n, a := range f.anchors.byNode {
		if a.backing != 0 {
			j.Append(&journal.Backing{Node: n.ID, ID: a.backing})
		}
	}
	for handle, n := range f.handles {
		j.Append(&journal.Opened{Node: n.ID, Handle: handle})
	}
}

// Restore implements state.Part.
func (f *filesystem) Restore(record journal.Record) error {
	switch r := record.(type) {
	case *journal.Issued:
		f.anchors.issued = r.ID
	case *journal.Backing:
		n := f.table.Ensure(r.Node, unix.S_IFREG)
		delete(f.anchors.byNode, n)
		if r.ID != 0 {
			f.anchors.byNode[n] = &anchor{backing: r.ID}
		}
	case *journal.Opened:
		n := f.table.Ensure(r.Node, unix.S_IFREG)
		f.opened(n, r.Handle)
		if !f.Passthrough && n.Handles > 0 {
			f.caches[n] = unknownCache()
		}
	case *journal.Released:
		f.closed(r.Handle)
	case *journal.Exchange:
		f.exchanged = r.Request
	default:
		return errors.ErrUnsupported
	}
	return nil
}

// Check implements state.Part.
func (f *filesystem) Check() error {
	handles := map[*files.Node]int32{}
	for _, n := range f.handles {
		handles[n]++
	}
	for n, count := range handles {
		if f.table.Known(n.ID) != n || n.Handles != count {
			return fmt.Errorf("node %d was dropped, or counts %d of its %d handles", n.ID, n.Handles, count)
		}
	}
	for n, wants := range f.retries.wants {
		if !n.Wanted || len(wants) == 0 {
			return fmt.Errorf("node %d has %d wants, and Wanted is %v", n.ID, len(wants), n.Wanted)
		}
	}
	if !f.Passthrough && len(f.caches) != len(handles) {
		return fmt.Errorf("%d files are open, and %d have a cache", len(handles), len(f.caches))
	}
	for n, a := range f.anchors.byNode {
		if f.table.Known(n.ID) != n || (a.backing != 0) == (n.FD >= 0) {
			return fmt.Errorf("node %d was dropped, or has registration %d and descriptor %d", n.ID, a.backing, n.FD)
		}
	}
	return nil
}

// Inherited is what a worker takes over besides the journal.
type Inherited struct {
	Kept      map[uint64]int // the descriptors that the supervisor kept, by node
	NextID    int32          // a backing id higher than any given before
	StateLost bool           // only the frozen records could be read, if any
	Format    int            // of the journal; 0 if there is none
}

// Resume tidies up after the last worker, which may have died at any point.
func (f *filesystem) Resume(from Inherited) {
	_, _ = f.Store.NewestInode() // which opening by id depends on; a full store has no answer
	for id, fd := range from.Kept {
		if n := f.table.Known(id); n != nil && n.Handles > 0 || from.StateLost {
			n = f.table.Ensure(id, unix.S_IFREG)
			n.FD = int32(fd)
			f.anchors.byNode[n] = &anchor{shared: true}
			f.Descriptors.Force(0)
		} else {
			unix.Close(fd)
			f.Keep(id, -1)
		}
	}
	// A registration that was made but never recorded would anchor its file for good.
	const most = 1 << 20
	for id := max(f.anchors.issued+1, from.NextID-most); id < from.NextID; id++ {
		f.Conn.CloseBacking(id)
	}
	f.anchors.issued = from.NextID
	f.State.Journal.Append(&journal.Issued{ID: from.NextID})
	if from.Format == 0 {
		f.table.NoteBlindness()
	}
	if from.StateLost {
		f.table.StartOver()
		return
	}
	if from.Format == 1 {
		f.table.GuessKinds()
	}
	for n := range f.anchors.byNode {
		if n.Handles == 0 && !n.Unlinked {
			f.unanchor(n)
		}
	}
}
