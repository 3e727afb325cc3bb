package fs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/files"
	"shmgc/internal/history"
	"shmgc/internal/linux/fusedev"
)

// Unlink is sent once the kernel has found the name, or its ghost, and checked
// the caller's right to remove it.
func (f *filesystem) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	r := f.Conn.Request(h)
	if dir, ok := f.ghosts.dirs[h.NodeId]; ok {
		if f.History.Forgive(history.KeyOf(dir.id, name), dir.pathOf(name), place.Place{}, r.Thread()) {
			return fuse.OK
		}
		return fuse.ENOENT
	}
	return f.status(h, f.remove(r, name, 0))
}

// Rmdir is Unlink for a directory.
func (f *filesystem) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return f.status(h, f.remove(f.Conn.Request(h), name, unix.AT_REMOVEDIR))
}

func (f *filesystem) remove(r *fusedev.Request, base string, flags int) error {
	intrusion := f.intrusionAt(r, r.Header().NodeId, base)
	dir, err := f.table.Borrow(r.Header().NodeId)
	if err != nil {
		return err
	}
	defer dir.Close()
	name := dir.Name(base)
	var st unix.Stat_t
	n, err := f.table.Expected(dir, base, &st)
	if errors.Is(err, unix.ENOENT) {
		f.noteMissing(name)
		path, _ := f.table.Path(name)
		if flags == 0 && f.History.Forgive(name.Key(), path, place.Place{}, r.Thread()) {
			return nil
		}
	}
	if err != nil {
		return err
	}
	if f.refuses(intrusion, n, name, &st) {
		return unix.EBUSY
	}
	return f.takeName(r, n, name, &st, intrusion, func() error {
		err := unix.Unlinkat(dir.FD, base, flags)
		if err == nil && n.IsDir() {
			f.table.RememberDir(n, name, &st)
		} else if err == nil {
			f.table.Remember(n, name, st.Uid, st.Size)
		}
		return err
	}, func() {})
}

// noteMissing records that a name is not in the store.
func (f *filesystem) noteMissing(name files.Name) {
	n := f.table.At(name)
	if n == nil {
		return
	}
	var st unix.Stat_t
	_, err := f.table.Stat(n.ID, &st)
	f.table.LostName(n, name)
	if err != nil || st.Nlink == 0 {
		f.table.LostLastName(n)
	}
}

// takeName has change take a name from n in the store, by an unlink or a rename
// over it. If that works it updates the table, and then calls after.
func (f *filesystem) takeName(r *fusedev.Request, n *files.Node, name files.Name, st *unix.Stat_t, intrusion *files.Intrusion, change func() error, after func()) error {
	last, freeFD := files.IsLastName(st), -1
	n.Saw(st)
	if last {
		fd, err := f.prepareToFree(n, st, r.Thread().UID)
		if err != nil {
			return err
		}
		freeFD = fd
	}
	err := change()
	if err == nil {
		f.table.Unnamed(n, name, st, intrusion)
		after()
	}
	if err != nil {
		f.linger(n)
	} else if last {
		f.anchors.unlinked = n
	}
	if freeFD >= 0 {
		f.freeLarge(r, freeFD, st.Blocks*512)
	}
	return err
}

// freeLarge closes the last descriptor of a file that takes this much space. The
// kernel keeps the directory locked until the reply, so that does not wait for all
// of the space. It waits for a head start, with which freeing stays ahead of writing.
func (f *filesystem) freeLarge(r *fusedev.Request, fd int, bytes int64) {
	f.headStart = max(ample, bytes/4)
	wanted := f.headStart + f.pressure.mostPromised
	if wanted > f.Store.Space().Free {
		f.recountPromises()
		wanted = f.headStart + f.pressure.mostPromised
	}
	freed := make(chan struct{})
	r.AsideOrHere(func() {
		f.Store.Later(func() {
			unix.Close(fd)
			close(freed)
		})
		for !f.Store.Space().Fits(wanted, 2) {
			select {
			case <-freed:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
}

// maxDeferred is the largest file whose space does not even begin to come back before unlink has returned.
const maxDeferred = 256 << 20

// prepareToFree comes before n loses its last name. An inode outlives that until
// the kernel forgets it, and is then freed where no client waits. But where its
// space may be needed at once it is freed before the reply, as on tmpfs: by the
// unlink, or if it is large by freeLarge of freeFD. Otherwise freeFD is -1.
func (f *filesystem) prepareToFree(n *files.Node, st *unix.Stat_t, uid uint32) (freeFD int, err error) {
	freeFD = -1
	switch {
	case n.Handles > 0:
		err = f.anchor(n, -1, uid)
		f.share(n)
	case !n.IsRegular() || n.Wanted || st.Blocks*512 <= maxDeferred && f.Store.Space().Roomy():
		_ = f.anchor(n, -1, uid) // without it, only O_PATH descriptors go stale
	default:
		if n.Large {
			freeFD, _ = f.table.Open(n, unix.O_PATH)
		}
		f.unanchor(n)
	}
	return freeFD, err
}
