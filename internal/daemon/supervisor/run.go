package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
)

const (
	pingEvery = 2 * time.Second
	// A worker is hung once it has missed this many pings. Counting pings, not
	// seconds, means that a suspended machine or a frozen cgroup is no hang.
	maxMissedPings = 3
	// A worker has failed if it ended by itself or hung within healthyAfter, or
	// was killed before it served. After maxFailures in a row the supervisor gives up.
	maxFailures  = 10
	healthyAfter = 30 * time.Second
)

// Run keeps a worker serving until the mount ends. It returns an error only if
// it had to give up, and leaves a plain tmpfs at the directory then.
func (s *Supervisor) Run() error {
	defer s.close()
	defer close(s.totals)
	for failures := 0; ; {
		w := s.worker
		if w.ready.Version != "" {
			s.attend(w)
		}
		if !s.await(w) {
			return s.engine.giveUp(errors.New("a killed worker does not exit"))
		}
		if s.successor != nil {
			return s.yield()
		}
		isDone := w.ready.Version != "" && w.status.Exited() && w.status.ExitStatus() == 0
		if isDone || s.stopping || s.hasEnded() {
			s.log.Info(s.engine.ending(), "dir", s.hello.Dir)
			return nil
		}
		failures++
		if !w.failed() {
			failures = 0
		}
		if failures >= maxFailures {
			return s.engine.giveUp(fmt.Errorf("%d workers in a row failed, the last: %s", failures, w.end()))
		}
		if w.upgradeTo >= 0 {
			s.upgrade(w.upgradeTo)
			continue
		}
		s.log.Warn("replacing the worker", "pid", w.pid, "cause", w.end())
		time.Sleep(time.Duration(max(failures-1, 0)) * 20 * time.Millisecond)
		_ = s.start() // the next round deals with a worker that did not get ready
	}
}

// attend returns once w has exited or been killed.
func (s *Supervisor) attend(w *worker) {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for missed := 0; ; {
		select {
		case m, ok := <-w.messages:
			if !ok {
				return
			}
			var totals control.Totals
			s.receive(w, m)
			if m.Kind == link.KindPing {
				missed = 0
			} else if m.Kind == link.KindTotals && json.Unmarshal(m.Body, &totals) == nil && len(s.totals) == 0 {
				s.totals <- totals
			}
		case <-ticker.C:
			missed++
			if missed > maxMissedPings {
				w.hung = true
				w.kill()
				return
			}
			_ = w.socket.Send(link.KindPing, nil) // a dead worker shows in messages
		case <-s.windowEnds:
			s.closeSpareMount()
		case newcomer := <-s.newcomers:
			if s.stopping {
				newcomer.Close()
			} else if s.meet(newcomer) {
				w.kill()
				return
			}
		case o := <-s.orders:
			if o == orderStop && !s.stopping {
				s.stopping = true
				s.engine.stop(w)
			} else if o == orderTotals {
				_ = w.socket.Send(link.KindTotals, nil)
			} else if o == orderUpgrade && !s.stopping && s.prepareUpgrade(w) {
				w.kill()
				return
			}
		}
	}
}

// rescue gives one more worker the chance to write back what only the cached
// path's pages hold. They are lost with the connection.
func (s mounter) rescue() {
	if s.Passthrough || !s.worker.reaped || s.hello.Lingering {
		return
	}
	s.log.Warn("writing back mapped pages before giving up")
	if s.start() != nil {
		return
	}
	w := s.worker
	go func() {
		s.flush()
		w.quit(link.QuitForGood, nil)
	}()
	s.attend(w)
	s.await(w)
}

func (s mounter) giveUp(cause error) error {
	s.rescue()
	if s.hello.Lingering {
		s.log.Error("giving up; programs that still have the stopped mount get ENOTCONN", "cause", cause)
		return fmt.Errorf("gave up on %s: %w", s.hello.Dir, cause)
	}
	err := mounts.Detach(s.hello.Dir, s.hello.Device)
	if err == nil && !s.hello.Covered {
		err = store.Mount{Tree: s.files[link.FDTree]}.Attach(s.hello.Dir)
	}
	outcome := "it is a plain tmpfs now, with its files, and nothing is collected"
	if err != nil {
		outcome = "it could not be made a plain tmpfs: " + err.Error()
	}
	s.log.Error("giving up; "+outcome, "dir", s.hello.Dir, "cause", cause)
	return fmt.Errorf("gave up on %s: %w; %s", s.hello.Dir, cause, outcome)
}
