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

// GetAttr is sent for stat, for a permission check after a directory changed,
// and once more before the kernel denies access.
func (f *filesystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if dir, ok := f.ghosts.dirs[in.NodeId]; ok {
		out.Attr = dir.attr
		return fuse.OK
	}
	r := f.Conn.Request(&in.InHeader)
	var st unix.Stat_t
	n, err := f.table.Stat(in.NodeId, &st)
	if errors.Is(err, unix.ESTALE) && f.statGone(r, out) {
		return fuse.OK
	}
	// A cached name leads here, not to Lookup, when it is in another user's way.
	mayBeInTheWay := err == nil && in.Uid != st.Uid && n.IsRegular()
	mayBeEntered := err == nil && n.IsDir() && n.Unheld()
	if (mayBeInTheWay || mayBeEntered) && n.Collectable() && len(n.Names) == 1 && f.reclaimName(r, n, n.Names[0], &st) {
		n, err = f.table.Stat(in.NodeId, &st)
	}
	if err == nil {
		f.noteOutsider(r, n)
		out.SetTimeout(attrTimeOf(n))
		f.fillAttr(n, &st, &out.Attr)
	}
	return f.status(&in.InHeader, err)
}

func (f *filesystem) fillAttr(n *files.Node, st *unix.Stat_t, a *fuse.Attr) {
	n.Saw(st)
	*a = fuse.Attr{
		Ino: st.Ino, Size: uint64(st.Size), Blocks: uint64(f.blocks(n, st)), Blksize: uint32(st.Blksize),
		Atime: uint64(st.Atim.Sec), Atimensec: uint32(st.Atim.Nsec),
		Mtime: uint64(st.Mtim.Sec), Mtimensec: uint32(st.Mtim.Nsec),
		Ctime: uint64(st.Ctim.Sec), Ctimensec: uint32(st.Ctim.Nsec),
		Mode: st.Mode, Nlink: uint32(st.Nlink), Rdev: uint32(st.Rdev),
		Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid},
	}
	if n.Flags&gc.Foreign != 0 && st.Mode&0o077 != 0 && !f.Conn.ACLs() {
		a.Mode &= f.aclBound(n)
	}
}

// SetAttr is sent for chmod, chown, utimes, truncate and O_TRUNC. With nothing
// to set, it is how the kernel asks to drop setuid before a passthrough write.
func (f *filesystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	var st unix.Stat_t
	n, err := f.setAttr(f.Conn.Request(&in.InHeader), in, &st)
	if err == nil {
		out.SetTimeout(attrTimeOf(n))
		f.fillAttr(n, &st, &out.Attr)
	}
	return f.status(&in.InHeader, err)
}

func (f *filesystem) setAttr(r *fusedev.Request, in *fuse.SetAttrIn, st *unix.Stat_t) (*files.Node, error) {
	empty := in.Valid&^fuse.FATTR_FH == 0
	if empty && f.strangerChowns(r) {
		return nil, unix.EPERM
	}
	var i files.Inode
	var err error
	if size, ok := in.GetSize(); ok {
		i, err = f.truncate(r, in, int64(size))
	} else if f.isNewest(in.NodeId) {
		i = f.anchors.newest
	} else {
		i, err = f.table.Borrow(in.NodeId)
	}
	if err != nil {
		return nil, err
	}
	defer i.Close()
	f.noteChange(i.Node)
	if in.Valid&(fuse.FATTR_UID|fuse.FATTR_GID) != 0 {
		uid, _ := in.GetUID()
		gid, _ := in.GetGID()
		err = unix.Fchownat(i.FD, "", int(int32(uid)), int(int32(gid)), unix.AT_EMPTY_PATH)
	}
	if mode, ok := in.GetMode(); ok && err == nil {
		err = f.chmod(i, mode)
	} else if err == nil && empty {
		err = dropSetID(i.FD, in.Caller.Gid)
	}
	// A truncate has set the times already.
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) != 0 && in.Valid&fuse.FATTR_SIZE == 0 && err == nil {
		err = unix.UtimesNanoAt(i.FD, "", []unix.Timespec{
			timespec(in.Valid, fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
			timespec(in.Valid, fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
		}, unix.AT_EMPTY_PATH)
	}
	if err == nil {
		err = unix.Fstat(i.FD, st)
	}
	return i.Node, err
}

func (f *filesystem) chmod(i files.Inode, mode uint32) error {
	if i == f.anchors.newest {
		return unix.Fchmod(i.FD, mode)
	}
	return unix.Chmod(proc.FDPath(i.FD), mode) // since fchmod takes no O_PATH descriptor
}

// strangerChowns reports whether an empty SETATTR is a chown to -1:-1 that would
// drop setuid from somebody else's file. The kernel checks no right for it, and
// sends the same request before a write.
func (f *filesystem) strangerChowns(r *fusedev.Request) bool {
	h := r.Header()
	var st unix.Stat_t
	if _, err := f.table.Stat(h.NodeId, &st); err != nil || h.Uid == 0 || h.Uid == st.Uid || withoutSetID(&st, h.Gid) == st.Mode {
		return false
	}
	_, chown := f.call(r, func(c proc.Call) bool { return c.Op == proc.OpChown })
	return chown
}

func timespec(valid, set, toNow uint32, sec uint64, nsec uint32) unix.Timespec {
	switch {
	case valid&toNow != 0:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	case valid&set != 0:
		return unix.Timespec{Sec: int64(sec), Nsec: int64(nsec)}
	}
	return unix.Timespec{Nsec: unix.UTIME_OMIT}
}

// withoutSetID returns a file's mode after a write by an unprivileged member of gid.
func withoutSetID(st *unix.Stat_t, gid uint32) uint32 {
	switch {
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		return st.Mode
	case st.Mode&unix.S_IXGRP != 0 || gid != st.Gid:
		return st.Mode &^ (unix.S_ISUID | unix.S_ISGID)
	}
	return st.Mode &^ unix.S_ISUID
}

// dropSetID applies withoutSetID, and sets ctime. The daemon's own writes would leave the mode alone.
func dropSetID(fd int, gid uint32) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	mode := withoutSetID(&st, gid)
	if mode == st.Mode {
		return unix.Fchownat(fd, "", -1, -1, unix.AT_EMPTY_PATH) // which only sets ctime
	}
	return unix.Chmod(proc.FDPath(fd), mode&0o7777)
}
