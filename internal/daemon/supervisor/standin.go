package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
)

// A stand-in is detached, so a stop returns at once. It listens on a socket in /run/shmgc,
// where a new shmgc mount asks for the descriptors, mounts the same connection again and
// becomes the supervisor.

const (
	// takeoverWindow is how long a stopped mount lasts even if no program has it,
	// so that a restart finds the holders and the pins.
	takeoverWindow = 5 * time.Second
	// takeoverTimeout is how long either side of a takeover waits for the other.
	takeoverTimeout = time.Minute
)

// StandIn is the program of a stand-in: see link.StandInStage.
func StandIn([]string) error {
	_ = os.WriteFile("/proc/self/comm", []byte("shmgc"), 0) // instead of the descriptor's number
	signals := catchSignals()
	predecessor, err := link.Open(link.FDSocket)
	if err != nil {
		return errors.New("a stand-in can be started only by a worker")
	}
	h, err := predecessor.ReceiveHandover()
	if err != nil {
		return fmt.Errorf("take over from the worker: %w", err)
	}
	config, err := h.Hello.Config()
	if err != nil {
		return err
	}
	// Without log=, the old log may be a pipe whose reader waits for its end.
	log := os.Stderr
	if config.Log == "" {
		var drain func()
		log, drain, err = openSyslog()
		if err != nil {
			return err
		}
		defer drain()
	}
	s := newSupervisor(log, config)
	s.config = config
	running, _ := os.Executable() // an earlier release's supervisor does not tell its path
	s.program = cmp.Or(h.Hello.Program, running)
	s.adopt(h)
	s.settleIn()

	_ = predecessor.Send(link.KindReady, nil) // it may have been killed
	for err == nil {
		_, err = predecessor.Receive()
	}
	predecessor.Close()
	_ = s.start() // Run deals with a worker that did not get ready
	go s.obey(signals)
	return s.Run()
}

// adopt takes over what another supervisor held.
func (s *Supervisor) adopt(h link.Handover) {
	s.hello, s.Passthrough = h.Hello, h.Hello.Passthrough
	for number, fd := range h.Files {
		switch {
		case number == link.FDMount:
			s.spareMount = fd
		case number < len(s.files):
			s.files[number] = fd
		default: // a later release's
			unix.Close(fd)
		}
	}
	for node, fd := range h.Kept {
		s.kept[node] = fd
	}
}

// settleIn does all that a stand-in must have done before its predecessor leaves.
func (s *Supervisor) settleIn() {
	if s.hello.Lingering {
		s.log.Info("stopped; whoever still has the mount is served, and nothing is collected", "dir", s.hello.Dir, "pid", os.Getpid())
		s.windowEnds = time.After(takeoverWindow)
	} else {
		s.log.Warn("replacing the supervisor", "dir", s.hello.Dir, "pid", os.Getpid())
	}
	s.engine.settleIn()
}

func (s mounter) settleIn() {
	path, err := link.StandInSocket(s.hello.Dir)
	if err == nil {
		err = s.listenForNewcomers(path)
	}
	if err != nil {
		s.log.Warn("a new mount cannot take over from this one", "error", err)
	}
}

// closeSpareMount lets the connection end with its last user.
func (s *Supervisor) closeSpareMount() {
	if fd := s.spareMount; fd >= 0 {
		s.spareMount = -1
		go unix.Close(fd) // the last close writes pages back, and so waits for the worker
	}
}
