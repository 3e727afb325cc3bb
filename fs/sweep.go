package fs

import (
	"encoding/json"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// sweep answers control.AttrSweep. The kernel has checked nobody's right to the
// paths in it, so it is only for those who could unmount and sweep by themselves.
func (f *filesystem) sweep(r *fusedev.Request, value string) error {
	caller := r.Thread()
	if !report.Viewer(caller.UID).Admin() || !proc.MayMount(caller.ID) {
		return unix.EPERM
	}
	var request control.SweepRequest
	if json.Unmarshal([]byte(value), &request) != nil || len(request.Targets) == 0 {
		return unix.EINVAL
	}
	if request.Delete && request.Directories {
		f.table.Survey(r)
	}
	f.Holders.Refresh(r)
	return f.table.Sweep(r.Header().NodeId, request, f.Holders.Caller(caller))
}
