package worker

import (
	"encoding/json"
	"math"
	"net"
	"os"
	"runtime"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/version"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/control/metrics"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// control answers the messages that are not about one file or directory.
func (w *worker) control(caller fuse.Caller, attr string, value []byte) ([]byte, error) {
	if value != nil {
		return nil, w.set(caller, attr, string(value))
	}
	viewer := collector.Viewer(caller.Uid)
	var page control.PageWriter
	if message, ok := strings.CutPrefix(attr, control.AttrShim); ok {
		if w.collector.Config().SysV == "off" {
			return nil, unix.ENOPROTOOPT
		}
		return nil, w.segments.Receive(message, caller.Pid, caller.Uid)
	} else if cursor, ok := control.Cursor(attr, control.AttrEvents); ok {
		w.collector.Events(&page, cursor, viewer)
		return page.Bytes(), nil
	} else if cursor, ok := control.Cursor(attr, control.AttrSegments); ok {
		if cursor == 0 && w.scanning {
			w.conn.Aside(w.segments.Scan) // or else the listing is up to a second old
		}
		w.segments.List(&page, cursor, caller.Pid, viewer)
		return page.Bytes(), nil
	}
	switch attr {
	case control.AttrVersion:
		return []byte(version.Version), nil
	case control.AttrStatus:
		var status control.Status
		if w.collector.Refresh(); !w.conn.Aside(func() { status, _ = w.status(viewer) }) {
			return nil, unix.EAGAIN
		}
		return json.Marshal(status)
	}
	return nil, unix.EOPNOTSUPP
}

func (w *worker) set(caller fuse.Caller, attr, value string) error {
	switch attr {
	case control.AttrPinSegment:
		id, on, ok := control.ParsePinSegment(value)
		if !ok {
			return unix.EINVAL
		} else if w.collector.Config().SysV == "off" {
			return unix.ENOPROTOOPT
		}
		return w.segments.Pin(id, on, caller.Pid, caller.Uid)
	case control.AttrOptions:
		// A sandbox's job has no capabilities, and no neighbours to harm.
		if !collector.Viewer(caller.Uid).Admin() || !w.hello.Ephemeral && !proc.MayMount(int(caller.Pid)) {
			return unix.EPERM
		}
		config, err := w.collector.Config().Change(value)
		if err != nil {
			return unix.EINVAL
		} else if len(config.String()) > control.MaxReply/8 {
			return unix.E2BIG // a status must still fit in one reply
		}
		w.collector.SetConfig(config)
		w.conn.SetSpin(config.Spin)
		w.log.Info("options changed", "options", config.String())
		return nil
	}
	return unix.EOPNOTSUPP
}

// status is called without the lock, since it looks at every file.
func (w *worker) status(viewer collector.Viewer) (control.Status, fusedev.Stats) {
	w.census.Lock()
	defer w.census.Unlock()
	w.collector.Lock()
	w.collector.Spare() // settles what has just lost its holders
	w.collector.Unlock()

	space := w.store.Space()
	s := control.Status{
		Version: version.Version, WorkerPID: os.Getpid(), WorkerRestarts: w.hello.Restarts, Mounted: w.hello.Mounted,
		Passthrough: w.passthrough, Store: "private", Size: space.Size, Files: w.files.Census(), Goroutines: runtime.NumGoroutine(),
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

	w.collector.Lock()
	defer w.collector.Unlock()
	stats := w.conn.Stats()
	s.Segments, s.Requests = w.segments.Census(), stats.Requests()
	w.collector.Report(&s, viewer)
	return s, stats
}

func (w *worker) serveMetrics() {
	listener, err := net.FileListener(os.NewFile(link.FDMetrics, "metrics"))
	if err == nil {
		err = metrics.Serve(listener, func() (control.Status, fusedev.Stats) { return w.status(0) })
	}
	w.collector.Lock()
	defer w.collector.Unlock()
	w.collector.Warn("metrics are not served: " + err.Error())
}
