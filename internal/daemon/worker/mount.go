package worker

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/internal/base/quota"
	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/control/metrics"
	"shmgc/internal/control/presence"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/mounts"
	"shmgc/mountopts"
)

// mountWorker is the engine that serves a FUSE connection.
type mountWorker struct {
	*worker
	conn  *fusedev.Conn
	store *store.Store
}

func (w *mountWorker) descriptor() int { return link.FDFuse }

func (w *mountWorker) start(config mountopts.Config, kept map[uint64]int) (err error) {
	w.conn, err = fusedev.Open(link.FDFuse, link.FDSlots, fusedev.Features{Passthrough: config.Passthrough != "off", ACLs: !config.NoACL})
	if err != nil {
		return err
	}
	nextID, err := w.conn.ProbePassthrough()
	w.passthrough = err == nil && (w.isFirst() || w.hello.Passthrough)
	if !w.passthrough && (config.Passthrough == "on" || w.hello.Passthrough) {
		_ = w.socket.Send(link.KindNoPassthrough, nil) // the error follows
		return fmt.Errorf("passthrough=on: the kernel refuses it (%w); it takes Linux 6.9 with CONFIG_FUSE_PASSTHROUGH, "+
			"and root outside any user namespace; use passthrough=auto", err)
	}
	w.store = store.New(link.FDStore)
	if err := presence.Announcer(link.FDStore).Serve(); err != nil { // an earlier release's supervisor has not
		return err
	}
	addFilesystem := fuseEngine(fs.Config{
		Store: w.store, Conn: w.conn, Device: w.hello.Device, Top: link.Top, Passthrough: w.passthrough, Control: w.control,
		Keep: newKeepQueue(w.socket).Keep, OldGlibc: w.oldGlibc, NamedProcess: w.namedProcess,
	})
	addEngine := func(p *parts, descriptors *quota.Quota) {
		w.exitStatusFrom = p.holders.ListenForEndings()
		addFilesystem(p, descriptors)
		if w.hello.Lingering {
			p.collector.Pause()
		}
	}
	err = w.restore(config, addEngine, func(format int, stateLost bool) {
		w.files.Resume(fs.Inherited{Kept: kept, NextID: nextID, Format: format, StateLost: stateLost})
	})
	if err != nil {
		return err
	}
	w.state.Do(func() {
		if w.hello.Absence != nil && !w.hello.Lingering {
			w.accountForAbsence()
		}
		if w.hello.NewOptions {
			w.change(config)
		}
		if w.hello.Drop != "" {
			w.conn.DropSuspects()
			w.files.DoubtAll()
			w.history.Warn(manyFailed + "; the files that were there are kept, and new ones are collected again")
		}
		w.applyOptions()
	})
	w.files.Serve()
	return nil
}

// catchUp has nothing to do, since programs wait for a mount.
func (w *mountWorker) catchUp() {}

func (w *mountWorker) resize(options []string) error { return w.store.Resize(options) }

func (w *mountWorker) applyOptions() {
	w.conn.SetSpin(w.config.Spin)
	w.files.SetGuard(w.config.Guard)
}

func (w *mountWorker) handOver() map[uint64]int { return w.files.Kept() }

func (w *mountWorker) withdraw() {
	_ = mounts.Detach(w.hello.Dir, w.hello.Device) // gone already, or not ours to remove
}

// serve is where new requests are first read. Ready has been sent by now, so a kill
// over one of them does not count as a failure to start.
// It returns with the lock, once no set is half removed.
func (w *mountWorker) serve(asked, replaced <-chan struct{}) error {
	ended := make(chan error, 2)
	end := func(err error) {
		w.state.Lock()
		w.collector.Finish()
		ended <- err
	}
	go func() { end(w.conn.Serve()) }()
	go func() {
		<-asked
		w.awaitQuiet()
		end(nil)
	}()
	select {
	case err := <-ended:
		return err
	case <-replaced:
		return nil
	}
}

// awaitQuiet gives write-back and the calls under way a moment to finish.
func (w *mountWorker) awaitQuiet() {
	served := func() time.Duration {
		w.state.Lock()
		defer w.state.Unlock()
		return w.conn.Stats().Total
	}
	deadline := time.Now().Add(3 * time.Second)
	if !w.passthrough {
		deadline = time.Now().Add(30 * time.Second)
	}
	for last := time.Duration(-1); last != served() && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		last = served()
	}
}

// control answers the messages that are not about one file or directory.
func (w *mountWorker) control(r *fusedev.Request, attr string, value []byte) ([]byte, error) {
	if value != nil {
		return nil, w.set(r, attr, string(value))
	}
	viewer := report.Viewer(r.Thread().UID)
	if message, ok := strings.CutPrefix(attr, control.AttrShim); ok {
		if w.config.SysV == "off" {
			return nil, unix.ENOPROTOOPT
		}
		return nil, w.segments.Receive(r, message)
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
	return w.page(r, attr, "")
}

func (w *mountWorker) status(viewer report.Viewer) (control.Status, metrics.Latency) {
	w.census.Lock()
	defer w.census.Unlock()

	space := w.store.Space()
	counted := w.files.Count()
	s := control.Status{
		Engine: control.EngineFUSE, Passthrough: w.passthrough, Store: "private", Size: space.Size, Files: counted.ByState,
		StoreDevice: w.store.Device,
	}
	if !counted.Complete {
		s.Warnings = []string{files.IncompleteCensus}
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
	s.Requests = stats.Requests()
	w.describe(&s, viewer)
	s.Users = report.Users(counted.ByUser, w.segments.Count()[""].ByUser, viewer)
	count, below := stats.Latency()
	return s, metrics.Latency{Count: count, Total: stats.Total, Below: below}
}
