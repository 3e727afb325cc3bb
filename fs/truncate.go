package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
)

// truncate sets a file's size, and returns the file for what else is to be set.
func (f *filesystem) truncate(r *fusedev.Request, in *fuse.SetAttrIn, size int64) (files.Inode, error) {
	i, err := f.openToTruncate(in.NodeId)
	if err != nil {
		return i, err
	}
	var st unix.Stat_t
	_ = unix.Fstat(i.FD, &st) // cannot fail on an open file
	f.noteSize(r, i.Node, &st, size)
	space, room := f.Store.Space(), int64(0)
	if size > st.Size {
		f.expectWrites()
		room = f.roomForSizing(i.Node, space, size-st.Blocks*512)
	}
	needsRoom := size > st.Size && !f.hasRoom(space, room, 0)
	freesMuch := size < st.Size && st.Blocks*512 >= 16*store.Large
	if (needsRoom || freesMuch) && !i.Owned { // a borrowed descriptor does not last a step aside
		i, err = f.table.OpenRegular(in.NodeId, unix.O_WRONLY)
	}
	if err == nil && in.Valid&fuse.FATTR_KILL_SUIDGID != 0 && st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		err = dropSetID(i.FD, in.Caller.Gid)
	}
	if err == nil && needsRoom {
		f.makeRoom(r, room, 0)
	}
	if err == nil && freesMuch {
		r.AsideOrHere(func() { err = unix.Ftruncate(i.FD, size) })
	} else if err == nil {
		err = unix.Ftruncate(i.FD, size)
	}
	if err != nil {
		i.Close()
	}
	return i, err
}

// openToTruncate needs no new descriptor for the file that was made last.
func (f *filesystem) openToTruncate(id uint64) (files.Inode, error) {
	if f.isNewest(id) {
		return f.anchors.newest, nil
	}
	return f.table.OpenRegular(id, unix.O_WRONLY)
}

// noteSize comes before a request that sets the size of n, which is like st.
func (f *filesystem) noteSize(r *fusedev.Request, n *files.Node, st *unix.Stat_t, size int64) {
	if st.Size == 0 && size > 0 {
		f.tellAhead(n, gc.Act{Deed: gc.Sized}, r.Thread())
	}
}
