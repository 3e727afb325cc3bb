package worker

import (
	"encoding/json"
	"math"
	"net"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/control/metrics"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

// control answers the messages that are not about one file or directory.
func (w *worker) control(r *fusedev.Request, attr string, value []byte) ([]byte, error) {
	if value != nil {
		return nil, w.set(r.Thread(), attr, string(value))
	}
	viewer := report.Viewer(r.Thread().UID)
	if message, ok := strings.CutPrefix(attr, control.AttrShim); ok {
		if w.config.SysV == "off" {
			return nil, unix.ENOPROTOOPT
		}
		return nil, w.segments.Receive(r, message)
	}
	if cursor, ok := control.Cursor(attr, control.AttrEvents); ok {
		return report.Events(w.history, cursor, viewer), nil
	}
	if cursor, ok := control.Cursor(attr, control.AttrSegments); ok {
		return w.segments.List(r, cursor), nil
	}
	switch attr {
	case control.AttrVersion:
		return []byte(version.Version), nil
	case control.AttrStatus:
		w.holders.Refresh(r)
		w.collector.CheckDue(r)
		var status control.Status
		if !r.Aside(func() { status, _ = w.status(viewer) }) {
			return nil, unix.EAGAIN
		}
		return json.Marshal(status)
	}
	return nil, unix.EOPNOTSUPP
}

func (w *worker) set(caller proc.Thread, attr, value string) error {
	switch attr {
	case control.AttrPinSegment:
		id, on, ok := control.ParsePinSegment(value)
		if !ok {
			return unix.EINVAL
		} else if w.config.SysV == "off" {
			return unix.ENOPROTOOPT
		}
		return w.segments.Pin(id, on, caller)
	case control.AttrOptions:
		// A sandbox's job has no capabilities, and no neighbours to harm.
		if !report.Viewer(caller.UID).Admin() || !w.hello.Ephemeral && !proc.MayMount(caller.ID) {
			return unix.EPERM
		}
		config, err := w.config.Change(value)
		if err != nil {
			return unix.EINVAL
		} else if len(config.String()) > control.MaxReply/8 {
			return unix.E2BIG // a status must still fit in one reply
		}
		if asked, _ := mountopts.Parse(value); len(asked.Tmpfs) > 0 && w.store.Resize(asked.Tmpfs) != nil {
			return unix.ERANGE
		}
		w.configure(config)
		w.conn.SetSpin(config.Spin)
		w.log.Info("options changed", "options", config.String())
		return nil
	}
	return unix.EOPNOTSUPP
}

// status is called without the lock, since it looks at every file.
func (w *worker) status(viewer report.Viewer) (control.Status, metrics.Latency) {
	w.census.Lock()
	defer w.census.Unlock()

	space := w.store.Space()
	s := control.Status{
		Version: version.Version, WorkerPID: os.Getpid(), WorkerRestarts: w.hello.Restarts, Mounted: w.hello.Mounted,
		Passthrough: w.passthrough, Store: "private", Size: space.Size, Files: w.files.Census(), Goroutines: runtime.NumGoroutine(),
		StoreDevice: w.store.Device, ExitStatusFrom: w.exitStatusFrom,
	}
	if os.Getppid() == w.supervisor {
		s.SupervisorPID = w.supervisor
	}
	if w.hello.Covered {
		s.Store = "covered"
	}
	if space.Free != math.MaxInt64 {
		s.Free = space.Free
	}

	w.state.Lock()
	defer w.state.Unlock()
	stats := w.conn.Stats()
	s.Segments, s.Requests = w.segments.Census(), stats.Requests()
	s.Options, s.DryRun, s.Holders = w.config.String(), w.config.DryRun, w.holders.Len()
	s.Totals, s.Leakers, s.Warnings = report.Totals(w.history), report.Leakers(w.history, viewer), w.history.Warnings()
	count, below := stats.Latency()
	return s, metrics.Latency{Count: count, Total: stats.Total, Below: below}
}

func (w *worker) serveMetrics() {
	listener, err := net.FileListener(os.NewFile(link.FDMetrics, "metrics"))
	if err == nil {
		err = metrics.Serve(listener, func() (control.Status, metrics.Latency) { return w.status(0) })
	}
	w.state.Lock()
	defer w.state.Unlock()
	w.history.Warn("metrics are not served: " + err.Error())
}
