package fs

import (
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// A ghost is a removed name that Lookup shows to a caller who is unlinking it,
// so that the kernel sends the unlink and it can be forgiven. Nobody else sees
// it: neither the name nor the attributes may be cached.

// showGhost fills out with a ghost if the caller is unlinking a name that was removed lately.
func (f *filesystem) showGhost(r *fusedev.Request, name files.Name, out *fuse.EntryOut) bool {
	if _, ok := f.History.Recall(name.Key()); !ok {
		return false
	}
	// Without the path a mistake removes nothing, so go on.
	call, ok := f.callWithPaths(r, func(c proc.Call) bool { return c.Op == proc.OpUnlink })
	if !ok || call.Path != "" && path.Base(call.Path) != name.Base {
		return false
	}
	// That stepped aside, but an unlink holds the directory's lock.
	gone, ok := f.History.Recall(name.Key())
	if !ok {
		return false
	}
	f.ghosts = f.ghosts%(1<<31) + 1
	out.NodeId = uint64(f.ghosts) << 32 // which no inode of the store has
	out.Attr = fuse.Attr{Ino: out.NodeId, Mode: unix.S_IFREG, Nlink: 1}
	// With the old owner, the kernel applies the sticky bit as it would have.
	out.Uid, out.Gid = gone.Owner, uint32(unix.Getegid())
	return true
}
