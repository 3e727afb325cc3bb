package fs

import (
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/history"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// A ghost is a removed name that Lookup shows to a caller who is unlinking it,
// so that the kernel sends the unlink and it can be forgiven. The removed
// directories on the way to it are shown likewise. Nobody else sees a ghost:
// neither the name nor the attributes may be cached.

type ghosts struct {
	made uint32
	// dirs are the ghosts of directories that the kernel knows, by node id. A
	// successor starts without them, and the kernel then looks the path up again.
	dirs map[uint64]ghostDir
}

type ghostDir struct {
	id   uint64 // that the directory had
	path string
	attr fuse.Attr
}

const maxGhostDirs = 4096

// showGhost fills out with the ghost of base in dir, if the caller is unlinking
// a name that was removed lately, and that is base or lies below it.
func (f *filesystem) showGhost(r *fusedev.Request, dir ghostDir, base string, out *fuse.EntryOut) bool {
	call, ok := f.callWithPaths(r, func(c proc.Call) bool { return c.Op == proc.OpUnlink })
	gone, remembered := f.History.Recall(history.KeyOf(dir.id, base))
	if !ok || !remembered || !f.leadsToRemovedFile(call.Path, base, gone) {
		return false
	}
	f.ghosts.made = f.ghosts.made%(1<<31) + 1
	out.NodeId = uint64(f.ghosts.made) << 32 // which no inode of the store has
	// With the old owner, the kernel applies the sticky bit as it would have.
	out.Attr = fuse.Attr{Ino: out.NodeId, Mode: unix.S_IFREG, Nlink: 1}
	out.Uid, out.Gid = gone.Owner, uint32(unix.Getegid())
	if gone.IsDir() {
		out.Mode, out.Gid = gone.Mode, gone.Group
		if len(f.ghosts.dirs) >= maxGhostDirs {
			clear(f.ghosts.dirs)
		}
		f.ghosts.dirs[out.NodeId] = ghostDir{gone.Dir, dir.pathOf(base), out.Attr}
	}
	return true
}

func (d ghostDir) pathOf(base string) string { return strings.TrimPrefix(d.path+"/"+base, "/") }

// leadsToRemovedFile reports whether path goes through base, which is gone, and
// from there through removed directories only, to a removed file.
func (f *filesystem) leadsToRemovedFile(path, base string, gone history.Removed) bool {
	if path == "" { // it could not be read, and a mistake removes nothing
		return !gone.IsDir()
	}
	parts := slices.DeleteFunc(strings.Split(path, "/"), func(part string) bool { return part == "" || part == "." })
	for i, part := range parts {
		at, remembered, rest := gone, part == base, parts[i+1:]
		for ; remembered && at.IsDir() && len(rest) > 0; rest = rest[1:] {
			at, remembered = f.History.Recall(history.KeyOf(at.Dir, rest[0]))
		}
		if remembered && !at.IsDir() && len(rest) == 0 {
			return true
		}
	}
	return false
}
