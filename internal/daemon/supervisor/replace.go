package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/mountopts"
)

// shmgc watch --replace gets copies of all that a watcher holds, ends it, and starts
// a worker on the copies. The kernel queues the events of the time between, so to
// the new worker this is like any other handover.

// predecessor is a watcher that can be taken over.
type predecessor struct {
	link.Handover
	// end returns once it has no worker, with what the Handover has lacked.
	end func() (link.Handover, error)
}

// findPredecessor returns nil if there is none.
func (s watcher) findPredecessor(filesystem uint64) (*predecessor, error) {
	if old := askForOffer(filesystem); old != nil {
		return old, nil
	}
	status, err := control.GetStatus(s.hello.Dir)
	switch {
	case errors.Is(err, control.ErrNotMount), errors.Is(err, control.ErrNoWatcher):
		return s.depot.predecessor(s.hello.Dir), nil
	case err != nil:
		return nil, err
	case status.All != (s.hello.Dir == control.Everywhere):
		return nil, nil
	}
	if old := askForOffer(filesystem); old != nil { // it was just being replaced itself
		return old, nil
	}
	old, err := copyFromWorker(s.hello.Dir, filesystem, status)
	if err != nil {
		return nil, fmt.Errorf("the running watcher (shmgc %s) cannot be taken over: %w; try again as root in its pid namespace, "+
			"or end it with --stop, after which the files that exist are kept for good", status.Version, err)
	}
	return old, nil
}

// askForOffer returns nil unless a supervisor listens for newcomers and answers.
func askForOffer(filesystem uint64) *predecessor {
	socket, err := link.Dial(link.WatcherSocket(filesystem))
	if err != nil {
		return nil
	}
	socket.SetTimeout(takeoverTimeout)
	_ = socket.Send(link.KindTakeOver, nil) // or else nothing is received
	offer, err := socket.ReceiveHandover()
	if err != nil {
		socket.Close()
		return nil
	}
	return &predecessor{offer, func() (link.Handover, error) {
		defer socket.Close()
		_ = socket.Send(link.KindQuit, nil) // or else nothing is received
		return socket.ReceiveHandover()
	}}
}

// replace leaves the predecessor as it is if its options or namespaces are in the way.
func (s watcher) replace(old *predecessor, filesystem uint64) error {
	wanted := s.hello
	s.adopt(old.Handover)
	before, err := old.Hello.Config()
	if err != nil {
		return fmt.Errorf("the running watcher has options that this release lacks: %w", err)
	}
	ours := namespacesOf(os.Getpid())
	for _, kind := range namespacesInState(before, wanted.Dir) {
		if ours[kind] != old.Hello.Namespaces[kind] {
			return fmt.Errorf("the running watcher is in another %s namespace, and what it knows holds only there; "+
				"run this in that namespace, or end it with --stop", kind)
		}
	}
	program, err := s.openProgram()
	if err != nil {
		return err
	}
	if s.files[link.FDProgram] < 0 {
		s.files[link.FDProgram], _ = s.openProgram() // or else there is none to go back to
	}
	hadMetrics := s.files[link.FDMetrics] >= 0
	if !hadMetrics || s.config.Metrics != before.Metrics || ours["net"] != old.Hello.Namespaces["net"] {
		s.closeFile(link.FDMetrics)
		err := s.listenForMetrics()
		hasThePort := hadMetrics && errors.Is(err, unix.EADDRINUSE) && portOf(before.Metrics) == portOf(s.config.Metrics)
		if err != nil && !hasThePort {
			return err
		}
	}

	rest, err := old.end()
	if err != nil {
		return fmt.Errorf("the running watcher did not hand over (%w); try again", err)
	}
	s.adopt(rest)
	if s.files[link.FDControl] >= 0 {
		s.controlPath = control.SocketOf(filesystem)
	} else if err := s.listen(filesystem); err != nil { // which also shows that no other worker is left
		return err
	}
	s.allowReplacing(filesystem)
	s.awaitMetricsPort()
	s.hello.Dir, s.hello.Options, s.hello.NewOptions = wanted.Dir, s.config.String(), true
	s.upgrade(program)
	if s.worker.ready.Version == "" {
		s.Warnings = append(s.Warnings, "it is taken over, but the first worker has failed, and others are being tried: "+s.worker.end())
	}
	return nil
}

// namespacesInState returns the kinds of namespace whose numbers and names a watcher's journal has.
func namespacesInState(config mountopts.Config, dir string) []string {
	kinds := []string{"pid"}
	if dir != control.Everywhere && config.SysV == "all" {
		kinds = append(kinds, "ipc")
	}
	if config.Holders == "cgroup" {
		kinds = append(kinds, "cgroup")
	}
	return kinds
}

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address) // it was checked as an option
	return port
}

// awaitMetricsPort listens on the port that the predecessor is letting go of, or else drops metrics=.
func (s watcher) awaitMetricsPort() {
	deadline := time.Now().Add(5 * time.Second)
	for s.config.Metrics != "" && s.files[link.FDMetrics] < 0 {
		err := s.listenForMetrics()
		if err != nil && time.Now().After(deadline) {
			s.Warnings = append(s.Warnings, "no metrics are served: "+err.Error())
			s.config.Metrics = ""
		} else if err != nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}
