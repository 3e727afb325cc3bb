package fs

import (
	"path"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// reclaimName removes n if it is only waiting out its grace and the caller is
// about to fail on its name. It reports whether the caller's view may be stale now.
func (f *filesystem) reclaimName(r *fusedev.Request, n *files.Node, name files.Name, st *unix.Stat_t) (stale bool) {
	if n.Flags&gc.Dataless != 0 {
		return f.meetDataless(r, n, name)
	}
	stale = f.Holders.Refresh(r)
	if !n.Unheld() {
		return stale
	}
	isMusls := isMuslSemaphore(n)
	call, ok := f.callWithPaths(r, func(c proc.Call) bool {
		return c.MayCreate() || isMusls && c.Op == proc.OpAccess && uint32(c.Flags) == unix.F_OK
	})
	if !ok || call.Path == "" || path.Base(call.Path) != name.Base {
		return true
	}
	// A plain O_CREAT is hindered only by another user's file that it may not
	// open. If the group or the others may, it is meant to be shared.
	uid := r.Thread().UID
	hindered := uid != st.Uid && uid != 0 && st.Mode&0o022 == 0 && call.Flags&unix.O_ACCMODE != unix.O_RDONLY
	if call.Op == proc.OpAccess || call.Op == proc.OpLink && f.isLinkTarget(name, call) || call.Op == proc.OpOpen && (call.Flags&unix.O_EXCL != 0 || hindered) {
		f.reclaim(r, n)
	}
	return true
}

// isMuslSemaphore reports whether n is a semaphore without glibc's prefix. With O_EXCL,
// musl's sem_open first asks access whether the name exists, and fails if it does.
func isMuslSemaphore(n *files.Node) bool {
	return n.Flags&gc.Semaphore != 0 && len(n.Names) > 0 && !strings.HasPrefix(n.Names[0].Base, "sem.")
}

// isLinkTarget reports whether name is sure to be the new name of a link. The
// kernel looks the source up too, and that must not be reclaimed.
func (f *filesystem) isLinkTarget(name files.Name, call proc.Call) bool {
	if call.SourceMayBeElsewhere() {
		return false
	}
	if path.Base(call.Source) != name.Base {
		return true
	}
	return call.PathsShareStart() && f.table.IsEndOf(name, call.Path, call.Source) && !f.table.IsEndOf(name, call.Source, call.Path)
}

// reclaimSemaphore removes the file that is being opened if it is an orphaned
// semaphore that may be locked for ever, and the open is sem_open's. That leaves
// out O_CREAT, and makes a new semaphore once it has got ENOENT.
func (f *filesystem) reclaimSemaphore(r *fusedev.Request, in *fuse.OpenIn) (removed bool) {
	n := f.table.Known(in.NodeId)
	if n == nil || n.Flags&gc.Semaphore == 0 || in.Flags&(unix.O_ACCMODE|unix.O_NOFOLLOW) != unix.O_RDWR|unix.O_NOFOLLOW {
		return false
	}
	f.Holders.Refresh(r)
	return n.Unheld() && n.Flags.MayBeLocked() && f.reclaim(r, n)
}

func (f *filesystem) reclaim(r *fusedev.Request, n *files.Node) (removed bool) {
	if n.Handles > 0 || n.InSet() {
		f.awaitReleases(r)
	}
	f.yieldTo(r.Thread(), n)
	return f.Collector.ReclaimYielding(&n.Object, r.Thread(), func() { r.Aside(f.State.LetOthersIn) })
}
