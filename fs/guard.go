package fs

import (
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/control/report"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fusedev"
)

// A stranger to a file is a process that is neither one of its holders nor a part
// of a holder's job. Its unlink of a held file is recorded, or with guard refused.

// maxPermits bounds those that were asked for and never used.
const maxPermits = 1024

// SetGuard turns the option guard on or off.
func (f *filesystem) SetGuard(on bool) { f.guard = on }

// intrusionAt returns how the caller stands to the file at a name, or nil unless
// it is a stranger and some holder lives. It may step aside.
func (f *filesystem) intrusionAt(r *fusedev.Request, dirID uint64, base string) *files.Intrusion {
	n := f.table.At(files.Name{Dir: f.table.Known(dirID), Base: base})
	if n == nil || !n.IsRegular() || len(n.Holders()) == 0 || len(n.Holders()) == 1 && n.HeldByPID(r.Thread().ID) {
		return nil
	}
	f.Holders.Refresh(r)
	var all []*holders.Holder
	for _, held := range n.Holders() {
		all = append(all, held.Value)
	}
	caller, belongs := f.Holders.BelongsTo(r, all)
	all = slices.DeleteFunc(all, func(h *holders.Holder) bool { return !h.Alive() })
	if belongs || len(all) == 0 {
		return nil
	}
	process := slices.IndexFunc(all, func(h *holders.Holder) bool { return !h.IsCgroup() })
	return &files.Intrusion{Node: n, By: caller, Holder: all[max(process, 0)]}
}

// refuses reports whether guard refuses an unlink of n, and records it if so.
func (f *filesystem) refuses(intrusion *files.Intrusion, n *files.Node, name files.Name, st *unix.Stat_t) bool {
	if !f.guard || intrusion == nil || intrusion.Node != n {
		return false
	}
	if f.permits[intrusion.By] == n {
		delete(f.permits, intrusion.By)
		return false
	}
	f.table.Refused(intrusion, name, st)
	return true
}

// permit lets the caller's next unlink of a file pass the guard.
func (f *filesystem) permit(r *fusedev.Request) error {
	var st unix.Stat_t
	n, err := f.table.Stat(r.Header().NodeId, &st)
	if err != nil {
		return err
	}
	caller := f.Holders.Caller(r.Thread())
	if caller == nil || !report.Viewer(r.Thread().UID).Owns(st.Uid) {
		return unix.EPERM
	}
	if len(f.permits) >= maxPermits {
		clear(f.permits)
	}
	f.permits[caller] = n
	return nil
}
