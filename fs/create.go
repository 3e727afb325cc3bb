package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fusedev"
)

// Create is sent for open with O_CREAT after Lookup has found nothing.
func (f *filesystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	h := &in.InHeader
	err := f.create(f.Conn.Request(h), in, name, out, func(dir int) (int, error) {
		return unix.Openat(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, in.Mode&0o7777)
	})
	if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		// It was made behind the mount since. The kernel must check the caller's right to open it.
		err = unix.ESTALE
	}
	return f.status(h, err)
}

// Tmpfile is sent for open with O_TMPFILE.
func (f *filesystem) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	h := &in.InHeader
	return f.status(h, f.create(f.Conn.Request(h), in, "", out, func(dir int) (int, error) {
		return unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, in.Mode&0o7777)
	}))
}

// create has newFile make and open a regular file, without a name if name is empty.
func (f *filesystem) create(r *fusedev.Request, in *fuse.CreateIn, name string, out *fuse.CreateOut, newFile func(dir int) (fd int, err error)) error {
	f.useDirectory(r, in.NodeId)
	maker := f.identifyMaker(r)
	f.makeRoom(r, f.roomForNewFile(r), 1)
	dir, err := f.table.Borrow(in.NodeId)
	if err != nil {
		return err
	}
	defer dir.Close()
	var fd int
	err = f.asCaller(&in.InHeader, in.Umask, func() (err error) {
		fd, err = newFile(dir.FD)
		return err
	})
	if err != nil {
		return err
	}
	var st unix.Stat_t
	id, err := f.Store.Identify(fd, "", &st)
	if err != nil {
		unix.Close(fd)
		return err
	}
	n := f.table.Made(id, &st, dir.Name(name), files.OpenedWith(in.Flags), maker)
	if err := f.addHandle(n, fd, &in.InHeader, in.Flags, &out.OpenOut); err != nil {
		if name == "" || unix.Unlinkat(dir.FD, name, 0) == nil {
			f.table.Drop(n)
		}
		return err
	}
	f.entry(n, &st, &out.EntryOut)
	return nil
}

// identifyMaker returns the caller, who is making something, or nil.
func (f *filesystem) identifyMaker(r *fusedev.Request) *holders.Holder {
	maker := f.Holders.Identify(r)
	f.Holders.Trace(r, maker)
	return maker
}

// Mknod is sent for mkfifo, for binding a unix socket, and for mknod.
func (f *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(f.Conn.Request(&in.InHeader), name, in.Mode&unix.S_IFMT, in.Umask, out, func(dir int) error {
		return unix.Mknodat(dir, name, in.Mode, int(in.Rdev))
	})
}

// Mkdir is sent for mkdir.
func (f *filesystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(f.Conn.Request(&in.InHeader), name, unix.S_IFDIR, in.Umask, out, func(dir int) error {
		return unix.Mkdirat(dir, name, in.Mode&0o7777)
	})
}

// Symlink is sent for symlink. The daemon never follows one.
func (f *filesystem) Symlink(_ <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(f.Conn.Request(h), name, unix.S_IFLNK, 0, out, func(dir int) error {
		return unix.Symlinkat(target, dir, name)
	})
}

// make has newInode make an inode of a type without opening it.
func (f *filesystem) make(r *fusedev.Request, name string, fileType, umask uint32, out *fuse.EntryOut, newInode func(dir int) error) fuse.Status {
	h := r.Header()
	m := f.prepareToMake(r, fileType)
	f.makeRoom(r, 0, 1)
	dir, err := f.table.Borrow(h.NodeId)
	if err != nil {
		return f.status(h, err)
	}
	defer dir.Close()
	if err := f.asCaller(h, umask, func() error { return newInode(dir.FD) }); err != nil {
		return f.status(h, err)
	}
	var st unix.Stat_t
	id, err := f.identifyMade(dir, name, fileType, h.Uid, &st)
	if err == nil {
		f.entry(f.recordMade(id, &st, dir.Name(name), m), &st, out)
	}
	return f.status(h, err)
}

// identifyMade returns the id of what uid has made under a name, or EEXIST if
// that was replaced behind the mount.
func (f *filesystem) identifyMade(dir files.Inode, name string, fileType, uid uint32, st *unix.Stat_t) (uint64, error) {
	id, err := f.Store.Identify(dir.FD, name, st)
	if err == nil && (st.Mode&unix.S_IFMT != fileType || st.Uid != uid) {
		err = unix.EEXIST
	}
	return id, err
}

// Readlink is sent whenever the kernel follows a symlink.
func (f *filesystem) Readlink(_ <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	i, err := f.table.Borrow(h.NodeId)
	if err != nil {
		return nil, f.status(h, err)
	}
	defer i.Close()
	target := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(i.FD, "", target)
	return target[:max(size, 0)], f.status(h, err)
}
