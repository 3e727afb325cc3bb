package sweep

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/mountopts"
)

// daemon is the mount or the watcher whose files are swept. It knows of pins and
// holders, and only it can take a lease on a mount's store. So it does the work.
type daemon struct {
	dir      string
	status   control.Status
	keepKeys []uint32 // of its options
	off      string   // why it collects nothing for this container, or ""
}

// daemonOf returns the daemon of dir, if that will sweep for this process.
func daemonOf(dir string) (*daemon, error) {
	status, err := control.GetStatus(dir)
	if cause := errors.Unwrap(err); cause != nil {
		return nil, cause
	} else if err != nil {
		return nil, err
	}
	serves, what := "is mounted there", "a mount"
	if status.Engine == control.EngineWatch {
		serves, what = "is watching", "a watched tmpfs"
	}
	switch err := control.OfferSweep(dir, control.SweepOrder{}); {
	case status.Lingering:
		return nil, errors.New("the daemon of this mount was stopped, and removes nothing")
	case errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("shmgc %s, and only root may sweep %s, with CAP_SYS_ADMIN and from the daemon's user namespace", serves, what)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EOPNOTSUPP):
		return nil, fmt.Errorf("shmgc %s %s, and is too old for this sweep; upgrade it with: shmgc reload", status.Version, serves)
	case err != nil:
		return nil, fmt.Errorf("ask the daemon: %w", err)
	}
	d, text, own := &daemon{dir: dir, status: status}, status.Options, status
	if dir == control.Everywhere { // the segments that are swept are those beside this process's /dev/shm
		own, err = control.GetStatus("/dev/shm")
		if err != nil && !errors.Is(err, control.ErrNotMount) && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("ask the daemon: %w", err)
		}
	}
	if len(own.Watched) == 1 {
		text += "," + own.Watched[0].Options
	}
	if len(own.Unwatched) == 1 {
		d.off = own.Unwatched[0].Detail
	}
	options, err := mountopts.ParseSaved(text)
	d.keepKeys = options.KeepKeys
	return d, err
}

// isLeftOver reports whether a segment in the listing of a daemon with this status is there only
// because it is older than d: it has no pin and no holder, and no option keeps it. d may be nil.
func (d *daemon) isLeftOver(status control.Status, e control.Entry) bool {
	if d == nil || status.WorkerPID != d.status.WorkerPID || !status.Mounted.Equal(d.status.Mounted) {
		return false
	}
	isKept := slices.ContainsFunc(d.keepKeys, func(key uint32) bool { return fmt.Sprintf("0x%08x", key) == e.Key })
	return e.Reason == new(gc.Policy).Keeps(gc.Foreign, gc.Facts{}) && e.Holding == 0 && !isKept
}
