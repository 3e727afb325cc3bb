package worker

import (
	"encoding/json"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/files/leftover"
	"shmgc/internal/linux/proc"
)

// startSweep answers control.AttrSweep for a watcher.
func (w *watchWorker) startSweep(r control.Request, caller proc.Thread) error {
	if !w.mayAdminister(caller) || w.hello.Ephemeral {
		return unix.EPERM
	}
	var request control.SweepRequest
	if json.Unmarshal([]byte(r.Value), &request) != nil || request.Order == nil {
		return unix.EINVAL
	}
	by := w.holders.Caller(caller)
	w.sweeps.Start(request.Order.ID, func(job *leftover.Job) ([]*control.Finding, error) {
		return w.watcher.Sweep(r.Filesystem, r.Inode, *request.Order, by, job)
	})
	return nil
}
