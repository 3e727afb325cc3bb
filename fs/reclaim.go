package fs

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// reclaimName removes n if it is only waiting out its grace and the caller is
// about to fail on its name. It reports whether the caller's view may be stale now.
func (f *filesystem) reclaimName(r *fusedev.Request, n *files.Node, name files.Name, st *unix.Stat_t) (stale bool) {
	stale = f.Holders.Refresh(r)
	if !n.Unheld() {
		return stale
	}
	caller := r.Thread()
	call, ok := f.call(r, name.Base, proc.Call.MayCreate)
	// A plain O_CREAT is hindered only by another user's file that it may not
	// open. If the group or the others may, it is meant to be shared.
	hindered := caller.UID != st.Uid && caller.UID != 0 && st.Mode&0o022 == 0 && call.Flags&unix.O_ACCMODE != unix.O_RDONLY
	if ok && (call.Op == proc.OpLink || call.Flags&unix.O_EXCL != 0 || hindered) {
		if n.Handles > 0 {
			f.awaitReleases(r)
		}
		n.Wanted = false
		f.Collector.Reclaim(&n.Object, caller)
	}
	return true
}
