package fs

import (
	"encoding/json"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/files"
	"shmgc/internal/files/leftover"
	"shmgc/internal/holders"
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
	if json.Unmarshal([]byte(value), &request) != nil || request.Order == nil && len(request.Targets) == 0 {
		return unix.EINVAL
	}
	if request.Order != nil {
		f.startSweep(r.Header().NodeId, *request.Order, f.Holders.Caller(caller))
		return nil
	}
	if request.Delete && request.Directories {
		f.table.Survey(r)
	}
	f.Holders.Refresh(r)
	return f.table.Sweep(r.Header().NodeId, request, f.Holders.Caller(caller))
}

func (f *filesystem) startSweep(dirID uint64, order control.SweepOrder, by *holders.Holder) {
	f.sweeps.Start(order.ID, func(job *leftover.Job) (_ []*control.Finding, err error) {
		var s *files.Sweeper
		f.State.Do(func() { s, err = f.table.NewSweeper(dirID, order, by, job) })
		if err != nil {
			return nil, err
		}
		return s.Run()
	})
}
