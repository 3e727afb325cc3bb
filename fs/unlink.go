package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/files/store"
)

// Unlink is sent once the kernel has found the name, or its ghost, and checked
// the caller's right to remove it.
func (f *filesystem) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return f.status(h, f.remove(h, name, 0))
}

// Rmdir is Unlink for a directory.
func (f *filesystem) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return f.status(h, f.remove(h, name, unix.AT_REMOVEDIR))
}

func (f *filesystem) remove(h *fuse.InHeader, name string, flags int) error {
	dir, err := f.borrow(h.NodeId)
	if err != nil {
		return err
	}
	defer dir.close()
	l := link{dir.node, name}
	var st unix.Stat_t
	n, err := f.checked(dir, name, &st)
	if errors.Is(err, unix.ENOENT) {
		return f.removeMissing(h, l, flags)
	} else if err != nil {
		return err
	}
	v, err := f.doom(n, &st, h)
	if err != nil {
		return err
	}
	if err = unix.Unlinkat(dir.fd, name, flags); err == nil {
		if flags == 0 {
			f.Collector.Remember(l.key(), n, st.Uid, st.Size)
		}
		f.removed(v, l, h)
	}
	f.finish(v)
	return err
}

// checked returns the node of a name if it is the one that the kernel was told
// of. The kernel's permission check holds for no other.
func (f *filesystem) checked(dir inode, name string, st *unix.Stat_t) (*node, error) {
	if err := store.Stat(dir.fd, name, st); err != nil {
		return nil, err
	}
	if n := f.names[link{dir.node, name}]; n != nil && store.Same(n.id, st) {
		return n, nil
	}
	return nil, unix.ESTALE
}

// removeMissing answers the removal of a name that is not in the store.
func (f *filesystem) removeMissing(h *fuse.InHeader, l link, flags int) error {
	if n := f.names[l]; n != nil {
		var st unix.Stat_t
		_, err := f.stat(n.id, &st)
		if f.lostName(n, l); err != nil || st.Nlink == 0 {
			f.markUnlinked(n)
		}
	}
	if f.Conn.Replayed() {
		return nil
	}
	if path, _ := f.path(l); flags == 0 && f.Collector.Forgive(l.key(), path, h.Pid, h.Uid) {
		return nil
	}
	return unix.ENOENT
}

// victim is a node that is about to lose a name.
type victim struct {
	*node
	st   *unix.Stat_t
	last bool // it has no other
	hold int  // a descriptor that defers freeing it until finish, or -1
}

// maxDeferred is the largest file whose space comes back after unlink has returned.
const maxDeferred = 256 << 20

// doom prepares for n to lose a name. An inode outlives its last name until the
// kernel forgets it, and is then freed where no client waits. But where its
// space may be needed at once, it is freed before the reply, as on tmpfs.
func (f *filesystem) doom(n *node, st *unix.Stat_t, h *fuse.InHeader) (victim, error) {
	v := victim{n, st, st.Nlink <= 1 || n.kind == unix.S_IFDIR, -1}
	n.large = isLarge(st)
	switch {
	case !v.last:
	case n.handles > 0:
		if err := f.pin(n, -1, h.Uid); err != nil {
			return v, err
		}
		f.keep(n)
	case n.kind != unix.S_IFREG || st.Blocks*512 <= maxDeferred && f.Store.Space().Roomy():
		_ = f.pin(n, -1, h.Uid) // without it, only O_PATH descriptors go stale
	default:
		if n.large {
			v.hold, _ = f.open(n, unix.O_PATH)
		}
		f.unpin(n)
	}
	return v, nil
}

// removed records that the caller took the name l from v.
func (f *filesystem) removed(v victim, l link, h *fuse.InHeader) {
	if v.last && v.kind == unix.S_IFREG {
		f.Collector.Unlinked(v.node, h.Pid, h.Uid, func() collector.Sighting {
			path, _ := f.path(l)
			return sighting(path, v.st)
		})
	}
	f.dropLink(l)
	if v.last {
		f.markUnlinked(v.node)
		f.pins.unlinked = v.node
	} else {
		f.Collector.Changed(v.node)
	}
}

func (f *filesystem) markUnlinked(n *node) {
	f.Collector.Drop(n)
	n.unlinked = true
	f.saveNode(n)
}

// finish follows doom, whether or not the name was removed. It may step aside.
func (f *filesystem) finish(v victim) {
	if v.last && !v.unlinked {
		f.linger(v.node)
	}
	if v.hold >= 0 {
		f.slowly(func() { unix.Close(v.hold) })
	}
}

func sighting(path string, st *unix.Stat_t) collector.Sighting {
	return collector.Sighting{
		Facts: gc.Facts{Bytes: st.Blocks * 512},
		Kind:  control.KindFile, Name: path, Size: st.Size, Allocated: st.Blocks * 512, Owner: st.Uid,
	}
}
