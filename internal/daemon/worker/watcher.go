package worker

import (
	"errors"
	"maps"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/quota"
	"shmgc/internal/control"
	"shmgc/internal/control/metrics"
	"shmgc/internal/control/presence"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/leftover"
	"shmgc/internal/linux/proc"
	"shmgc/internal/watch"
	"shmgc/mountopts"
)

// watchWorker is the engine that watches.
type watchWorker struct {
	*worker
	hasFeed bool
	kept    map[uint64]int // what it has had the supervisor keep
	sweeps  leftover.Jobs
}

func (w *watchWorker) descriptor() int { return link.FDControl }

func (w *watchWorker) start(config mountopts.Config, kept map[uint64]int) error {
	var feed *proc.Connector
	w.kept = maps.Clone(kept)
	addEngine := func(p *parts, _ *quota.Quota) {
		p.watcher = watch.New(watch.Config{
			State: p.state, Holders: p.holders, History: p.history, Collector: p.collector, Segments: p.segments,
			Announcer: presence.Announcer(link.FDStore), Log: w.log, Dir: w.hello.Dir, Options: p.config,
			Reserved: w.hello.Ephemeral, ScanSysV: config.SysV == "all", Buffer: link.FDSlots, Keep: w.keep,
			ForJob: w.isForJob(),
		})
		if w.hello.InPlace {
			p.holders.StopHeirsBefore(w.supervisor)
		}
		p.segments.Yields = !w.isForJob() // it has only segments that were made in the job
		w.exitStatusFrom, feed = p.holders.ListenToFeed(inheritedFeed(kept), p.watcher.Hear)
	}
	stateLost := false
	err := w.restore(config, addEngine, func(_ int, lost bool) {
		stateLost = lost
		if w.hello.NewOptions {
			w.change(config)
		}
	})
	if err != nil {
		return err
	}
	w.hasFeed = feed != nil
	if w.hasFeed {
		if err := w.keep(link.KeptFeed, feed.FD); err != nil {
			return err
		}
	}
	if w.hello.Drop != "" {
		w.state.Do(func() { w.watcher.DropWork(manyFailed) })
	}
	if err := w.watcher.Start(kept, stateLost); err != nil {
		return err
	}
	if w.hello.Drop != "" {
		w.state.Do(w.watcher.RegainSight)
	}
	listener, err := listenOn(link.FDControl)
	if err == nil {
		go w.answerCommands(netutil.LimitListener(credentialListener{listener}, maxCommands))
	}
	return err
}

// keep is watch.Config.Keep. These descriptors are never closed.
func (w *watchWorker) keep(id uint64, fd int) error {
	w.kept[id] = fd
	return w.socket.SendKeep(id, fd)
}

// inheritedFeed returns a copy of the predecessor's subscription, or nil.
func inheritedFeed(kept map[uint64]int) *proc.Connector {
	fd, ok := kept[link.KeptFeed]
	if !ok {
		return nil
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return &proc.Connector{FD: duplicate}
}

func (w *watchWorker) isForJob() bool { return w.hello.JobSocket != "" }

func (w *watchWorker) watchesAll() bool { return w.hello.Dir == control.Everywhere }

func (w *watchWorker) catchUp() { w.watcher.CatchUp() }

func (w *watchWorker) resize([]string) error { return errors.ErrUnsupported }

func (w *watchWorker) applyOptions() { w.watcher.Reselect() }

func (w *watchWorker) handOver() map[uint64]int {
	w.watcher.Stop()
	return w.kept
}

// withdraw has nothing to do, since the tmpfs is as it was.
func (w *watchWorker) withdraw() {}

// serve returns with the lock, once no name is set aside.
func (w *watchWorker) serve(asked, replaced <-chan struct{}) error {
	select {
	case <-w.watcher.Ended():
	case <-asked:
	case <-replaced:
		return nil
	}
	w.state.Lock()
	w.watcher.Stop()
	return nil
}

// status is asked only by a scrape, and so for root.
func (w *watchWorker) status(viewer report.Viewer) (control.Status, metrics.Latency) {
	w.census.Lock()
	defer w.census.Unlock()
	w.state.Lock()
	defer w.state.Unlock()
	s := w.emptyStatus()
	w.watcher.DescribeForScrape(&s)
	s.Warnings = append(s.Warnings, w.watcher.Warnings(0)...)
	w.describe(&s, viewer)
	return s, metrics.Latency{}
}

func (w *watchWorker) emptyStatus() control.Status {
	return control.Status{
		Engine: control.EngineWatch, All: w.watchesAll(), ProcessFeed: w.hasFeed,
		Store: "watched", Requests: map[string]uint64{}, FilesByUser: control.ByUser{},
	}
}

// watcherStatus describes one filesystem, or all for 0.
func (w *watchWorker) watcherStatus(filesystem uint64, viewer report.Viewer) control.Status {
	s := w.emptyStatus()
	w.watcher.Describe(&s, filesystem, viewer)
	if viewer.Admin() || filesystem != 0 {
		s.Warnings = append(s.Warnings, w.watcher.Warnings(filesystem)...)
	}
	w.describe(&s, viewer)
	return s
}
