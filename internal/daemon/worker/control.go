package worker

import (
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/control/metrics"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

// page returns a part of a listing. Unless tmpfs is empty, it is only of the one with that id.
func (w *worker) page(r holders.Request, attr, tmpfs string) ([]byte, error) {
	if cursor, ok := control.Cursor(attr, control.AttrEvents); ok {
		return report.Events(w.history, cursor, report.Viewer(r.Thread().UID), w.placeOf(tmpfs)), nil
	}
	if cursor, ok := control.Cursor(attr, control.AttrSummary); ok {
		return report.Summary(w.history, w.collector.Policy(), w.watcher, cursor, report.Viewer(r.Thread().UID), w.placeOf(tmpfs)), nil
	}
	if cursor, ok := control.Cursor(attr, control.AttrSegments); ok {
		return w.segments.List(r, cursor, tmpfs), nil
	}
	return nil, unix.EOPNOTSUPP
}

// mayAdminister reports whether the caller may change the options. A sandbox's
// job has no capabilities, and no neighbours to harm.
func (w *worker) mayAdminister(caller proc.Thread) bool {
	return report.Viewer(caller.UID).Admin() && (w.hello.Ephemeral || proc.MayMount(caller.ID))
}

func (w *worker) set(r holders.Request, attr, value string) error {
	caller := r.Thread()
	switch attr {
	case control.AttrPinNamedSegment:
		return w.pinNamedSegment(r, value)
	case control.AttrRelease:
		return w.release(r, value)
	case control.AttrPinSegment:
		id, on, ok := control.ParsePinSegment(value)
		if !ok {
			return unix.EINVAL
		} else if w.config.SysV == "off" {
			return unix.ENOPROTOOPT
		}
		return w.segments.Pin(control.Order{Segment: id, Unpin: !on}, nil, caller)
	case control.AttrOptions:
		if !w.mayAdminister(caller) {
			return unix.EPERM
		}
		config, err := w.config.Change(value)
		if err != nil {
			return unix.EINVAL
		} else if len(config.String()) > control.MaxReply/8 {
			return unix.E2BIG // a status must still fit in one reply
		}
		if asked, _ := mountopts.Parse(value); len(asked.Tmpfs) > 0 && w.engine.resize(asked.Tmpfs) != nil {
			return unix.ERANGE
		}
		w.change(config)
		w.log.Info("options changed", "options", config.String())
		return nil
	}
	return unix.EOPNOTSUPP
}

// change replaces the options in force.
func (w *worker) change(config mountopts.Config) {
	sysvChanges := config.SysV != w.config.SysV
	w.configure(config)
	w.engine.applyOptions()
	if !sysvChanges {
		return
	}
	if err := w.segments.ChangeMode(w.scansOwn(), config.SysV != "off"); err != nil {
		w.history.Warn("sysv=all is not in force, since the segments that exist cannot all be recorded: " + err.Error())
		config.SysV = "shim"
		w.change(config)
		return
	}
	w.scanIfAsked()
}

// describe fills in the part of a status that is the same for both engines.
func (w *worker) describe(s *control.Status, viewer report.Viewer) {
	s.Version, s.WorkerPID, s.WorkerRestarts, s.Mounted = version.Version, os.Getpid(), w.hello.Restarts, w.hello.Mounted
	s.Goroutines, s.ExitStatusFrom, s.Lingering = runtime.NumGoroutine(), w.exitStatusFrom, w.hello.Lingering
	if os.Getppid() == w.supervisor {
		s.SupervisorPID = w.supervisor
	}
	s.Segments, s.UntrackedSegments = w.segments.Census(), w.segments.Untracked()
	s.Options, s.DryRun, s.Holders = w.config.String(), w.config.DryRun, w.holders.Len()
	s.Totals, s.Leakers = report.Totals(w.history), report.Leakers(w.history, viewer)
	s.Warnings = append(w.history.Warnings(), s.Warnings...)
}

// listenOn leaves fd open, for a stand-in.
func listenOn(fd int) (net.Listener, error) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(duplicate), "listener")
	defer file.Close()
	return net.FileListener(file)
}

func (w *worker) serveMetrics() {
	listener, err := listenOn(link.FDMetrics)
	if err == nil {
		err = metrics.Serve(listener, w.readMetrics, func() error { return w.health(hungAfter) })
	}
	w.state.Lock()
	defer w.state.Unlock()
	w.history.Warn("metrics are not served: " + err.Error())
}

func (w *worker) readMetrics() metrics.Reading {
	status, latency := w.engine.status(0)
	w.checkSight()
	return metrics.Reading{Status: status, Latency: latency, Blind: w.blindness() != nil}
}
