package fs

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/proc"
)

// POSIX ACLs are attributes of the store's inodes. The kernel reads and enforces
// them, and the store does the rest: inheritance, and keeping the mode in step.
// Whether a mount has them is settled at INIT, and early releases asked for none.

const (
	aclAccess  = "system.posix_acl_access"
	aclDefault = "system.posix_acl_default"
)

// showTop answers the one lookup in the kernel's root, which the supervisor makes
// to mount what it finds. That is the store's root again: see supervisor/top.go.
func (f *filesystem) showTop(out *fuse.EntryOut) error {
	var st unix.Stat_t
	root, err := f.table.Stat(store.RootID, &st)
	if err == nil {
		f.entry(root, &st, out)
		out.NodeId, out.EntryValid = store.TopID, math.MaxInt32
	}
	return err
}

// asCaller runs what makes an inode with the caller's ids and umask. The store
// applies the umask, unless the directory has a default ACL.
func (f *filesystem) asCaller(h *fuse.InHeader, umask uint32, newInode func() error) error {
	if umask != f.umask {
		f.umask = umask
		unix.Umask(int(umask))
	}
	return f.Store.As(h.Uid, h.Gid, newInode)
}

// dropSetGID follows a change of the access ACL of path. As chmod does, that
// takes the setgid bit from a file whose group the caller is not in.
func dropSetGID(path string, h *fuse.InHeader) error {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_ISGID == 0 || h.Uid == 0 || h.Gid == st.Gid || proc.InGroup(int(h.Pid), st.Gid) {
		return nil
	}
	return unix.Chmod(path, st.Mode&0o7777&^unix.S_ISGID)
}

// aclBound is for a mount without ACLs, which must not grant more than the covered
// tmpfs did. It returns the mode bits that n's ACL lets everybody but the owner have.
func (f *filesystem) aclBound(n *files.Node) uint32 {
	const all, ownerEntry = ^uint32(0), 1
	i, err := f.table.Borrow(n.ID)
	if err != nil {
		return all &^ 0o077
	}
	defer i.Close()
	var acl [1024]byte
	size, err := unix.Getxattr(proc.FDPath(i.FD), aclAccess, acl[:])
	if errors.Is(err, unix.ERANGE) {
		return all &^ 0o077
	}
	least := uint32(7)
	for at := 4; at+8 <= size; at += 8 {
		if binary.LittleEndian.Uint16(acl[at:]) != ownerEntry {
			least &= uint32(binary.LittleEndian.Uint16(acl[at+2:]))
		}
	}
	return all&^0o077 | least<<3 | least
}
