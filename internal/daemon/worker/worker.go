// Package worker is the process that serves a mount, or watches. It puts the parts
// together, takes over from its predecessor, and answers the supervisor.
//
// It has no orderly way to hand over: it is killed, at any point, and its
// successor resumes. So that path is the only one, and is always tested.
//
// The supervisor pings it every 2 s, and replaces it if it misses three pings. It answers once
// it can have the lock, or the lock's holder makes a step or gives up on a process.
package worker

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/logs"
	"shmgc/internal/base/version"
	"shmgc/internal/daemon/link"
)

var errNoSupervisor = errors.New("a worker can be started only by shmgc mount")

type worker struct {
	hello          link.Hello
	supervisor     int // its pid
	socket         link.Socket
	log            *slog.Logger
	engine         engine
	passthrough    bool
	exitStatusFrom string
	census         sync.Mutex // one at a time, whoever asks
	inherited      map[int]int
	standIn        link.Socket
	scanning       sync.Once
	lastBlindness  atomic.Pointer[error]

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
	w := &worker{socket: socket, supervisor: os.Getppid()}
	if err := w.start(); err != nil {
		_ = w.socket.Send(link.KindError, []byte(err.Error())) // the exit code says it too
		return err
	}
	asked, replaced := make(chan struct{}), make(chan struct{})
	go w.answerSupervisor(asked, replaced)
	return w.engine.serve(asked, replaced)
}

func (w *worker) start() error {
	_ = os.WriteFile("/proc/self/comm", []byte("shmgc"), 0) // instead of the descriptor's number
	unix.Umask(0)                                           // until a request has another
	// The reader keeps one of these while it dozes, and others wait in system
	// calls. More than a few would only cost memory.
	runtime.GOMAXPROCS(4)

	kept, err := w.receiveHello()
	if err != nil {
		return err
	}
	w.engine = newEngine(w)
	config, err := w.hello.Config()
	if err != nil {
		return err
	}
	w.log = logs.NewQueued(os.Stderr, config.LogFormat)
	hasMetrics := config.Metrics != "" && !w.hello.Lingering
	w.inherited = w.inheritedFiles(hasMetrics)
	debug.SetGCPercent(-1) // nearly all that is allocated now stays
	if err := w.engine.start(config, kept); err != nil {
		return err
	}
	debug.SetGCPercent(50)

	w.holders.Start()
	w.collector.Start()
	w.state.Do(w.scanIfAsked)
	if hasMetrics {
		go w.serveMetrics()
	}
	// If the supervisor has died meanwhile, answerSupervisor finds that out and replaces it.
	_ = w.socket.SendJSON(link.KindReady, link.Ready{Version: version.Version, Passthrough: w.passthrough, Pauses: true})
	return nil
}

// scanIfAsked starts the scans of sysv=all, if that is in force.
func (w *worker) scanIfAsked() {
	if w.config.SysV == "all" {
		w.scanning.Do(func() { go w.segments.Watch() })
	}
}

// receiveHello returns the descriptors that the supervisor has kept.
func (w *worker) receiveHello() (kept map[uint64]int, err error) {
	m, err := w.socket.Receive()
	if err != nil || m.Kind != link.KindHello || json.Unmarshal(m.Body, &w.hello) != nil {
		return nil, errNoSupervisor
	}
	kept = map[uint64]int{}
	for range w.hello.Kept {
		m, err = w.socket.Receive()
		if err != nil || m.FD < 0 {
			return nil, errors.Join(errors.New("receive the open files"), err)
		}
		kept[m.Node()] = m.FD
	}
	return kept, nil
}
