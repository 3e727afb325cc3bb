package fs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/state/journal"
)

// An anchor keeps a node's inode in the store alive whatever happens to its
// names. Under passthrough a regular file's anchor is its backing registration,
// which costs no descriptor. Any other is a descriptor, the node's FD.
//
// A node is anchored while it is open and for up to lingerTime after, which makes
// the next open free. An unlinked node is anchored until the kernel forgets it.
type anchor struct {
	backing   int32  // the passthrough registration, or 0
	payer     uint32 // whose share of descriptors the node's FD is from
	shared    bool   // the supervisor has a copy of that
	lingering bool   // the node is in anchors.lingering
}

type anchors struct {
	// INVARIANT: each node is in the table, and has either a registration or an FD.
	byNode    map[*files.Node]*anchor
	lingering []*files.Node // closed lately
	issued    int32         // the last backing id
	// unlinked lost its last name most recently. Its space comes back with its
	// FORGET, which the kernel may be about to send.
	unlinked *files.Node
	// newest was made most recently under passthrough, and is still open. It has the
	// descriptor that made it, for the truncate or the chmod that usually follows.
	newest files.Inode
}

const lingerTime = 100 * time.Millisecond

// anchor anchors n on uid's behalf. madeFD is the descriptor that made n, to take over, or -1.
func (f *filesystem) anchor(n *files.Node, madeFD int, uid uint32) error {
	if f.anchors.byNode[n] != nil {
		if madeFD >= 0 {
			unix.Close(madeFD)
		}
		return nil
	}
	fd := madeFD
	if fd < 0 {
		opened, err := f.openToAnchor(n)
		if err != nil {
			return err
		}
		fd = opened
	}
	if !f.Passthrough || !n.IsRegular() {
		return f.anchorByDescriptor(n, fd, uid)
	}
	if err := f.anchorByRegistration(n, fd); err != nil || madeFD < 0 {
		unix.Close(fd)
		return err
	}
	f.closeNewest(f.anchors.newest.Node)
	f.anchors.newest = files.Inode{Node: n, FD: fd}
	return nil
}

func (f *filesystem) openToAnchor(n *files.Node) (int, error) {
	if f.Passthrough || !n.IsRegular() {
		return f.table.Open(n, unix.O_PATH)
	}
	// On the cached path the descriptor also serves reads and writes.
	fd, err := f.table.Open(n, unix.O_RDWR)
	if errors.Is(err, unix.ETXTBSY) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.EPERM) {
		return f.table.Open(n, unix.O_RDONLY)
	}
	return fd, err
}

func (f *filesystem) anchorByDescriptor(n *files.Node, fd int, uid uint32) error {
	if !f.Descriptors.Take(uid) {
		unix.Close(fd)
		return unix.ENFILE
	}
	n.FD = int32(fd)
	f.anchors.byNode[n] = &anchor{payer: uid}
	return nil
}

func (f *filesystem) anchorByRegistration(n *files.Node, fd int) error {
	id, err := f.Conn.OpenBacking(fd)
	if err != nil {
		return err
	}
	f.anchors.byNode[n] = &anchor{backing: id}
	f.anchors.issued = id
	f.State.Journal.Append(&journal.Issued{ID: id})
	f.State.Journal.Append(&journal.Backing{Node: n.ID, ID: id})
	return nil
}

func (f *filesystem) isNewest(id uint64) bool {
	n := f.anchors.newest.Node
	return n != nil && n.ID == id
}

func (f *filesystem) closeNewest(n *files.Node) {
	if n != nil && f.anchors.newest.Node == n {
		unix.Close(f.anchors.newest.FD)
		f.anchors.newest = files.Inode{}
	}
}

// share makes the anchor of an open node survive the worker. That matters when
// it has no name: the descriptor is then all that keeps its contents.
func (f *filesystem) share(n *files.Node) {
	if a := f.anchors.byNode[n]; a != nil && n.FD >= 0 && !a.shared {
		f.Keep(n.ID, int(n.FD))
		a.shared = true
	}
}

// Kept returns the descriptors that the supervisor has a copy of, by node. They
// are valid while the lock is held.
func (f *filesystem) Kept() map[uint64]int {
	kept := map[uint64]int{}
	for n, a := range f.anchors.byNode {
		if a.shared {
			kept[n.ID] = int(n.FD)
		}
	}
	return kept
}

// unanchor ends n's anchor. If that frees a large file, it happens in the background.
func (f *filesystem) unanchor(n *files.Node) {
	a := f.anchors.byNode[n]
	if a == nil {
		return
	}
	delete(f.anchors.byNode, n)
	f.closeNewest(n)
	slowToFree := n.Unlinked && n.Large
	last := int(n.FD)
	if a.backing != 0 {
		if slowToFree {
			last, _ = f.table.Open(n, unix.O_PATH) // or else it is freed here
		}
		f.Conn.CloseBacking(a.backing)
		f.State.Journal.Append(&journal.Backing{Node: n.ID})
	} else {
		if a.shared {
			f.Keep(n.ID, -1)
		}
		f.Descriptors.Give(a.payer, 1)
		n.FD = -1
	}
	if last >= 0 {
		f.Store.Free(slowToFree, func() { unix.Close(last) })
	}
}

// linger has n unanchored soon, unless it is open again or unlinked by then.
func (f *filesystem) linger(n *files.Node) {
	a := f.anchors.byNode[n]
	if a == nil || a.lingering {
		return
	}
	a.lingering = true
	f.anchors.lingering = append(f.anchors.lingering, n)
	if len(f.anchors.lingering) == 1 {
		time.AfterFunc(lingerTime, func() { f.State.Do(f.endLingering) })
	}
}

func (f *filesystem) endLingering() {
	nodes := f.anchors.lingering
	f.anchors.lingering = nil
	for i, n := range nodes {
		if a := f.anchors.byNode[n]; a != nil {
			a.lingering = false
		}
		if n.Handles == 0 && !n.Unlinked {
			f.unanchor(n)
		}
		if i%32 == 31 {
			f.State.Yield()
		}
	}
}
