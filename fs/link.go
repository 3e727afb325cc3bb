package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// Link is sent for link, and for linkat of a file made with O_TMPFILE.
func (f *filesystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	h := &in.InHeader
	r := f.Conn.Request(h)
	f.useDirectory(r, h.NodeId)
	f.makeRoom(r, 0, 1, in.Oldnodeid) // tmpfs counts each link as an inode
	dir, err := f.table.Borrow(h.NodeId)
	if err != nil {
		return f.status(h, err)
	}
	defer dir.Close()
	old, err := f.table.Borrow(in.Oldnodeid)
	if errors.Is(err, unix.ESTALE) {
		return f.stale(h, in.Oldnodeid)
	} else if err != nil {
		return f.status(h, err)
	}
	defer old.Close()
	if err := unix.Linkat(unix.AT_FDCWD, proc.FDPath(old.FD), dir.FD, name, unix.AT_SYMLINK_FOLLOW); err != nil {
		return f.status(h, err)
	}
	var st unix.Stat_t
	_ = unix.Fstat(old.FD, &st) // cannot fail on an open file
	f.linked(h, old.Node, dir.Name(name), &st, out)
	return fuse.OK
}

// linked records a new name of n, and tells the kernel of it.
func (f *filesystem) linked(h *fuse.InHeader, n *files.Node, name files.Name, st *unix.Stat_t, out *fuse.EntryOut) {
	f.tellAhead(n, f.table.Naming(gc.Linked, n, name, st), fusedev.ThreadOf(h))
	f.table.Renamed(n, name)
	f.linger(n)
	f.entry(n, st, out)
}
