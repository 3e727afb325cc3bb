// Package worker is the process that serves a mount. It puts the parts
// together, takes over from its predecessor, and answers the supervisor.
//
// It has no orderly way to hand over: it is killed, at any point, and its
// successor resumes. So that path is the only one, and is always tested.
package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/internal/base/version"
	"shmgc/internal/collector"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/state/journal"
	"shmgc/internal/sysv"
	"shmgc/mountopts"
)

// spareFDs are left out of the users' shares, for the daemon's own work.
const spareFDs = 1536

var errNoSupervisor = errors.New("a worker can be started only by shmgc mount")

type worker struct {
	hello       link.Hello
	supervisor  int // its pid
	socket      link.Socket
	log         *slog.Logger
	conn        *fusedev.Conn
	store       *store.Store
	passthrough bool
	scanning    bool // for segments made without the shim

	collector *collector.Collector
	files     fs.Filesystem
	segments  *sysv.Tracker
	census    sync.Mutex // one at a time, whoever asks
}

// Main is the worker's program. It returns nil once the mount has ended.
func Main(args []string) error {
	if len(args) == 1 && args[0] == link.CheckArg {
		return nil
	}
	socket, err := link.Open(link.FDSocket)
	if err != nil {
		return errNoSupervisor
	}
	w := &worker{socket: socket, supervisor: os.Getppid(), log: newLogger(os.Stderr)}
	if err := w.start(); err != nil {
		_ = w.socket.Send(link.KindError, []byte(err.Error())) // the exit code says it too
		return err
	}
	ended := make(chan struct{}, 2)
	go w.answerSupervisor(ended)
	select {
	case err := <-w.conn.Done():
		return err
	case <-ended:
		return nil
	}
}

func (w *worker) start() error {
	_ = os.WriteFile("/proc/self/comm", []byte("shmgc"), 0) // instead of the descriptor's number
	unix.Umask(0)                                           // the kernel has applied the caller's
	// The reader keeps one of these while it dozes, and others wait in system
	// calls. More than a few would only cost memory.
	runtime.GOMAXPROCS(4)

	inherited, err := w.receiveHello()
	if err != nil {
		return err
	}
	config, err := mountopts.Parse(w.hello.Options)
	if err != nil {
		return err
	}
	first := w.hello.Restarts == 0
	if w.conn, err = fusedev.Open(link.FDFuse, link.FDSlots, config.Passthrough != "off"); err != nil {
		return err
	}
	inherited.NextID, err = w.conn.ProbePassthrough()
	if w.passthrough = err == nil && (first || w.hello.Passthrough); !w.passthrough && (config.Passthrough == "on" || w.hello.Passthrough) {
		return fmt.Errorf("passthrough=on: the kernel refuses it (%w); it takes Linux 6.9 with CONFIG_FUSE_PASSTHROUGH, "+
			"and root outside any user namespace; use passthrough=auto", err)
	}
	w.store = store.New(link.FDStore)

	debug.SetGCPercent(-1) // nearly all that is allocated now stays
	if err := w.restore(config, &inherited); err != nil {
		return err
	}
	debug.SetGCPercent(50)

	w.conn.SetSpin(w.collector.Config().Spin)
	w.conn.Serve(w.files, w.collector)
	w.collector.Start()
	if w.scanning = config.SysV == "all"; w.scanning {
		go w.segments.Watch()
	}
	if config.Metrics != "" {
		go w.serveMetrics()
	}
	return w.socket.SendJSON(link.KindReady, link.Ready{Version: version.Version, Passthrough: w.passthrough})
}

func (w *worker) receiveHello() (fs.Inherited, error) {
	inherited := fs.Inherited{Kept: map[uint64]int{}}
	m, err := w.socket.Receive()
	if err != nil || m.Kind != link.KindHello || json.Unmarshal(m.Body, &w.hello) != nil {
		return inherited, errNoSupervisor
	}
	for range w.hello.Kept {
		if m, err = w.socket.Receive(); err != nil || m.FD < 0 {
			return inherited, errors.Join(errors.New("receive the open files"), err)
		}
		inherited.Kept[m.Node()] = m.FD
	}
	return inherited, nil
}

// assemble makes the parts anew, with nothing tracked.
func (w *worker) assemble(config mountopts.Config, j *journal.Journal) (err error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	fds := int(min(limit.Cur, 1<<30))
	if w.collector, err = collector.New(config, j, w.log, max(fds-spareFDs, fds/2), w.conn.Aside); err != nil {
		return err
	}
	w.files = fs.New(fs.Config{
		Store: w.store, Conn: w.conn, Collector: w.collector, Passthrough: w.passthrough, Control: w.control,
		Keep: func(node uint64, fd int) { _ = w.socket.SendKeep(node, fd) }, // without a supervisor there is no successor
	})
	if w.segments, err = sysv.New(w.collector); err == nil {
		w.collector.SetSources(w.files, w.segments)
	}
	return err
}

// discard undoes assemble, for parts that were never started.
func (w *worker) discard() {
	w.collector.Close()
	w.segments.Close()
}

// restore takes over the predecessor's state. State that cannot be read whole
// is not used at all, since the part that is missing may be a holder: then
// everything that exists is kept, as if it had been there before the mount.
func (w *worker) restore(config mountopts.Config, inherited *fs.Inherited) error {
	j, err := journal.Open([2]int{link.FDJournalA, link.FDJournalB})
	if err == nil {
		err = w.assemble(config, j)
	}
	if err != nil {
		return err
	}
	first := w.hello.Restarts == 0
	saved, unreadable := j.Saved()
	if unreadable == nil {
		unreadable = w.collector.Restore(saved, false)
	}
	if inherited.StateLost = unreadable != nil && !first; inherited.StateLost {
		w.discard()
		if err := w.assemble(config, j); err != nil {
			return err
		}
		_ = w.collector.Restore(saved, true) // whatever comes before the damage helps
	}

	w.collector.Lock()
	defer w.collector.Unlock()
	if unreadable == nil {
		w.collector.Resume()
		w.files.Resume(*inherited)
		return nil
	}
	w.files.Resume(*inherited)
	if err := w.segments.SpareExisting(); err != nil {
		return fmt.Errorf("list the SysV segments: %w", err)
	}
	if inherited.StateLost {
		w.collector.Warn(fmt.Sprintf("the saved state cannot be read (%v); every file and segment that exists now is kept, "+
			"and pins on directories are lost", unreadable))
	}
	w.collector.Begin()
	return nil
}

// answerSupervisor sends on ended when the worker is to exit.
func (w *worker) answerSupervisor(ended chan<- struct{}) {
	signal.Ignore(unix.SIGHUP, unix.SIGPIPE)
	terminate := make(chan os.Signal, 1)
	if w.hello.Ephemeral {
		signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGQUIT)
	} else {
		signal.Notify(terminate, unix.SIGTERM, unix.SIGINT)
	}
	finish := sync.OnceFunc(func() {
		w.awaitQuiet()
		ended <- struct{}{}
	})
	go func() {
		for range terminate {
			if w.socket.Send(link.KindQuit, nil) != nil {
				_ = mounts.Detach(w.hello.Dir, w.hello.Device) // gone already, or not ours to remove
				finish()
			}
		}
	}()
	for m, err := w.socket.Receive(); err == nil; m, err = w.socket.Receive() {
		switch m.Kind {
		case link.KindPing:
			// Every request needs the lock, so having it shows that they can be served.
			w.collector.Lock()
			_ = w.socket.Send(link.KindPing, nil) // the next Receive tells
			w.collector.Unlock()
		case link.KindQuit:
			go finish()
		case link.KindTotals:
			w.collector.Lock()
			_ = w.socket.SendJSON(link.KindTotals, w.collector.Totals())
			w.collector.Unlock()
		}
	}
	if w.hello.Ephemeral {
		ended <- struct{}{}
		return
	}
	w.collector.Lock()
	defer w.collector.Unlock()
	w.collector.Warn("the supervisor is gone, so nothing will replace this worker; unmount and mount again when you can")
}

// awaitQuiet gives write-back and the calls under way a moment to finish.
func (w *worker) awaitQuiet() {
	served := func() time.Duration {
		w.collector.Lock()
		defer w.collector.Unlock()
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
