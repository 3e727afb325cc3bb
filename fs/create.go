package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
)

// Create is sent for open with O_CREAT after Lookup has found nothing.
func (f *filesystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	err := f.create(in, name, out)
	if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		// It was made behind the mount's back since. The kernel must check the
		// caller's right to open it.
		err = unix.ESTALE
	}
	return f.status(&in.InHeader, err)
}

// Tmpfile is sent for open with O_TMPFILE.
func (f *filesystem) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return f.status(&in.InHeader, f.create(in, "", out))
}

// create makes and opens a regular file, without a name if name is empty.
func (f *filesystem) create(in *fuse.CreateIn, name string, out *fuse.CreateOut) error {
	h := &in.InHeader
	maker := f.Collector.Identify(h.Pid, h.Uid, nil)
	f.makeRoom(h, 1, 1)
	dir, err := f.borrow(h.NodeId)
	if err != nil {
		return err
	}
	defer dir.close()
	var st unix.Stat_t
	id, fd, err := f.newFile(dir.fd, name, in, &st)
	if err != nil {
		return err
	}
	origin := gc.Flags(0)
	if in.Flags&unix.O_ACCMODE == unix.O_WRONLY {
		origin = gc.Plain
	}
	n := f.born(id, &st, link{dir.node, name}, origin, maker)
	if err := f.addHandle(n, fd, h, &out.OpenOut); err != nil {
		if name == "" || unix.Unlinkat(dir.fd, name, 0) == nil {
			f.dropNode(n)
		}
		return err
	}
	f.entry(n, &st, &out.EntryOut)
	return nil
}

// newFile makes the inode. fd is -1 if an earlier worker made it.
func (f *filesystem) newFile(dir int, name string, in *fuse.CreateIn, st *unix.Stat_t) (id uint64, fd int, err error) {
	if n := f.handles[in.Unique]; n != nil {
		_, err = f.stat(n.id, st)
		return n.id, -1, err
	}
	at, flags := name, unix.O_CREAT|unix.O_EXCL
	if name == "" {
		at, flags = ".", unix.O_TMPFILE
	}
	err = f.Store.As(in.Uid, in.Gid, func() (err error) {
		fd, err = unix.Openat(dir, at, flags|unix.O_RDWR|unix.O_CLOEXEC, in.Mode&0o7777)
		return err
	})
	if err == nil {
		if id, err = f.Store.Identify(fd, "", st); err != nil {
			unix.Close(fd)
		}
		return id, fd, err
	}
	if f.madeBefore(err, dir, name, unix.S_IFREG, &in.InHeader) {
		id, err = f.Store.Identify(dir, name, st)
	}
	return id, -1, err
}

// madeBefore reports whether err is the EEXIST that a replay gets from its own work.
func (f *filesystem) madeBefore(err error, dir int, name string, kind uint32, h *fuse.InHeader) bool {
	var st unix.Stat_t
	return errors.Is(err, unix.EEXIST) && f.Conn.Replayed() &&
		store.Stat(dir, name, &st) == nil && st.Uid == h.Uid && st.Mode&unix.S_IFMT == kind
}

// born records an inode that was just made through the mount.
func (f *filesystem) born(id uint64, st *unix.Stat_t, l link, origin gc.Flags, maker *collector.Holder) *node {
	n := f.nodes[id]
	if n == nil {
		n = f.addNode(id, st.Mode)
		n.noXattrs = true
	}
	if !n.tracked() {
		f.Collector.Drop(n)
		f.Collector.Track(n, origin|special(st.Mode), maker)
	}
	if n.kind == unix.S_IFREG {
		f.Collector.Hold(n, maker)
	}
	if l.name != "" {
		f.gainedName(n, l)
	} else {
		n.unlinked = true
		f.saveNode(n)
	}
	return n
}

// Mknod is sent for mkfifo, for binding a unix socket, and for mknod.
func (f *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(&in.InHeader, name, in.Mode&unix.S_IFMT, out, func(dir int) error {
		return unix.Mknodat(dir, name, in.Mode, int(in.Rdev))
	})
}

// Mkdir is sent for mkdir.
func (f *filesystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(&in.InHeader, name, unix.S_IFDIR, out, func(dir int) error {
		return unix.Mkdirat(dir, name, in.Mode&0o7777)
	})
}

// Symlink is sent for symlink. The daemon never follows one.
func (f *filesystem) Symlink(_ <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return f.make(h, name, unix.S_IFLNK, out, func(dir int) error {
		return unix.Symlinkat(target, dir, name)
	})
}

// make has fn make an inode without opening it.
func (f *filesystem) make(h *fuse.InHeader, name string, kind uint32, out *fuse.EntryOut, fn func(dir int) error) fuse.Status {
	var maker *collector.Holder
	if kind == unix.S_IFREG {
		maker = f.Collector.Identify(h.Pid, h.Uid, nil)
	}
	f.makeRoom(h, 0, 1)
	dir, err := f.borrow(h.NodeId)
	if err != nil {
		return f.status(h, err)
	}
	defer dir.close()
	err = f.Store.As(h.Uid, h.Gid, func() error { return fn(dir.fd) })
	if err != nil && !f.madeBefore(err, dir.fd, name, kind, h) {
		return f.status(h, err)
	}
	var st unix.Stat_t
	id, err := f.Store.Identify(dir.fd, name, &st)
	if err == nil && (st.Mode&unix.S_IFMT != kind || st.Uid != h.Uid) {
		err = unix.EEXIST // replaced behind the mount's back in the meantime
	}
	if err == nil {
		f.entry(f.born(id, &st, link{dir.node, name}, 0, maker), &st, out)
	}
	return f.status(h, err)
}

// Readlink is sent whenever the kernel follows a symlink.
func (f *filesystem) Readlink(_ <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	i, err := f.borrow(h.NodeId)
	if err != nil {
		return nil, f.status(h, err)
	}
	defer i.close()
	target := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(i.fd, "", target)
	return target[:max(size, 0)], f.status(h, err)
}
