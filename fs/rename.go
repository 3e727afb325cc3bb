package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// Link is sent for link, and for linkat of a file made with O_TMPFILE.
func (f *filesystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	h := &in.InHeader
	f.makeRoom(h, 0, 1) // tmpfs counts each link as an inode
	dir, err := f.borrow(h.NodeId)
	if err != nil {
		return f.status(h, err)
	}
	defer dir.close()
	old, err := f.borrow(in.Oldnodeid)
	if err != nil {
		return f.status(h, err)
	}
	defer old.close()
	var st unix.Stat_t
	err = unix.Linkat(unix.AT_FDCWD, proc.FDPath(old.fd), dir.fd, name, unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, unix.EEXIST) && f.Conn.Replayed() && store.Stat(dir.fd, name, &st) == nil && store.Same(old.id, &st) {
		err = nil
	}
	if err == nil {
		err = unix.Fstat(old.fd, &st)
	}
	if err == nil {
		f.gainedName(old.node, link{dir.node, name})
		f.linger(old.node)
		f.Collector.Changed(old.node)
		f.entry(old.node, &st, out)
	}
	return f.status(h, err)
}

// Rename is sent for rename and renameat2, with both directories locked.
func (f *filesystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	h := &in.InHeader
	if in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return fuse.EINVAL
	}
	oldDir, err := f.borrow(h.NodeId)
	if err != nil {
		return f.status(h, err)
	}
	defer oldDir.close()
	newDir, err := f.borrow(in.Newdir)
	if err != nil {
		return f.status(h, err)
	}
	defer newDir.close()
	from, to := link{oldDir.node, oldName}, link{newDir.node, newName}
	if f.Conn.Replayed() && f.renamedBefore(in, from, to, oldDir.fd, newDir.fd) {
		return fuse.OK
	}

	var st unix.Stat_t
	if _, err := f.checked(oldDir, oldName, &st); err != nil {
		return f.status(h, err)
	}
	flags, v := uint(in.Flags), victim{hold: -1}
	switch target, err := f.checked(newDir, newName, &st); {
	case errors.Is(err, unix.ENOENT) && flags == 0:
		flags = unix.RENAME_NOREPLACE // the kernel has checked no right to replace anything
	case err == nil && flags == 0 && target != f.names[from]:
		if v, err = f.doom(target, &st, h); err != nil {
			return f.status(h, err)
		}
	case err != nil && !errors.Is(err, unix.ENOENT):
		return f.status(h, err)
	case err == nil && target == f.names[from]:
		return fuse.OK
	}
	err = unix.Renameat2(oldDir.fd, oldName, newDir.fd, newName, flags)
	if errors.Is(err, unix.EEXIST) && flags != uint(in.Flags) {
		err = unix.ESTALE
	}
	if err == nil {
		if v.node != nil {
			f.removed(v, to, h)
		}
		f.renamed(in, from, to)
	}
	f.finish(v)
	return f.status(h, err)
}

// renamed brings the table in line with a rename.
func (f *filesystem) renamed(in *fuse.RenameIn, from, to link) {
	moved, other := f.names[from], f.names[to]
	f.dropLink(from)
	f.moveTo(moved, to)
	if in.Flags&unix.RENAME_EXCHANGE != 0 {
		f.moveTo(other, from)
		// Nothing else would tell a replay that it is done, and it would undo it.
		f.exchanged = in.Unique
		f.Collector.Journal.Put(journal.Exchange, in.Unique)
	}
}

func (f *filesystem) moveTo(n *node, l link) {
	if n == nil {
		return
	}
	f.gainedName(n, l)
	if n.kind == unix.S_IFDIR {
		f.Collector.Reconsider() // what is below may have left a pin or a keep=
	} else {
		f.Collector.Changed(n)
	}
}

// renamedBefore reports whether an earlier worker did this rename, and if so
// completes its record.
func (f *filesystem) renamedBefore(in *fuse.RenameIn, from, to link, oldDir, newDir int) bool {
	var st unix.Stat_t
	moved := f.names[from]
	if f.exchanged == in.Unique || moved == nil && errors.Is(store.Stat(oldDir, from.name, &st), unix.ENOENT) {
		return true
	}
	if moved == nil || store.Stat(newDir, to.name, &st) != nil || !store.Same(moved.id, &st) {
		return false
	}
	if replaced := f.names[to]; replaced != nil && in.Flags&unix.RENAME_EXCHANGE == 0 && len(replaced.links) == 1 {
		f.markUnlinked(replaced)
	}
	f.renamed(in, from, to)
	return true
}
