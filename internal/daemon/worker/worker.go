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
	"runtime"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/internal/base/version"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

var errNoSupervisor = errors.New("a worker can be started only by shmgc mount")

type worker struct {
	hello          link.Hello
	supervisor     int // its pid
	socket         link.Socket
	log            *slog.Logger
	conn           *fusedev.Conn
	store          *store.Store
	passthrough    bool
	exitStatusFrom string
	census         sync.Mutex // one at a time, whoever asks

	*parts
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
	unix.Umask(0)                                           // until a request has another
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
	w.conn, err = fusedev.Open(link.FDFuse, link.FDSlots, fusedev.Features{Passthrough: config.Passthrough != "off", ACLs: !config.NoACL})
	if err != nil {
		return err
	}
	inherited.NextID, err = w.conn.ProbePassthrough()
	w.passthrough = err == nil && (w.isFirst() || w.hello.Passthrough)
	if !w.passthrough && (config.Passthrough == "on" || w.hello.Passthrough) {
		_ = w.socket.Send(link.KindNoPassthrough, nil) // the error follows
		return fmt.Errorf("passthrough=on: the kernel refuses it (%w); it takes Linux 6.9 with CONFIG_FUSE_PASSTHROUGH, "+
			"and root outside any user namespace; use passthrough=auto", err)
	}
	w.store = store.New(link.FDStore)

	debug.SetGCPercent(-1) // nearly all that is allocated now stays
	if err := w.restore(config, inherited); err != nil {
		return err
	}
	debug.SetGCPercent(50)

	w.conn.SetSpin(w.config.Spin)
	w.files.Serve()
	w.holders.Start()
	w.collector.Start()
	if config.SysV == "all" {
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
		m, err = w.socket.Receive()
		if err != nil || m.FD < 0 {
			return inherited, errors.Join(errors.New("receive the open files"), err)
		}
		inherited.Kept[m.Node()] = m.FD
	}
	return inherited, nil
}

func (w *worker) isFirst() bool { return w.hello.Restarts == 0 }

func (w *worker) assemble(config mountopts.Config, j *journal.Journal, filesystem fs.Config) (err error) {
	w.parts, err = assemble(config, j, w.log, filesystem)
	if err == nil {
		w.exitStatusFrom = w.holders.ListenForEndings()
	}
	return err
}

// restore takes over the predecessor's state. State that cannot be read whole
// is not used at all, since the part that is missing may be a holder: then
// everything that exists is kept, as if it had been there before the mount.
func (w *worker) restore(config mountopts.Config, inherited fs.Inherited) error {
	j, err := journal.Open([2]int{link.FDJournalA, link.FDJournalB})
	if err != nil {
		return err
	}
	filesystem := fs.Config{
		Store: w.store, Conn: w.conn, Passthrough: w.passthrough, Control: w.control,
		Keep: newKeepQueue(w.socket).Keep, OldGlibc: w.oldGlibc,
	}
	if err := w.assemble(config, j, filesystem); err != nil {
		return err
	}
	if w.isFirst() {
		return w.begin(inherited, nil)
	}
	saved, unreadable := j.Saved()
	if unreadable == nil {
		unreadable = w.state.Restore(saved, false)
	}
	if unreadable == nil {
		inherited.Format = journal.VersionOf(saved)
		return w.resume(inherited)
	}

	w.discard()
	if err := w.assemble(config, j, filesystem); err != nil {
		return err
	}
	_ = w.state.Restore(saved, true) // whatever comes before the damage helps
	inherited.StateLost = true
	return w.begin(inherited, unreadable)
}
