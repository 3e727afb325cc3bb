package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
)

const (
	pingEvery = 2 * time.Second
	// A worker is hung once it has missed this many pings. Counting pings, not
	// seconds, means that a suspended machine or a frozen cgroup is no hang.
	maxMissedPings = 3
)

// A worker has failed if it ended by itself or hung within healthyAfter, or was
// killed before it served. The supervisor never gives up, but after so many
// failures in a row it asks less.
const (
	healthyAfter = 30 * time.Second

	dropWorkAfter  = 10 // from then on: link.DropWork
	dropStateEvery = 15 // link.DropState
	makeWayAfter   = 20

	pausePerFailure, longestPause = 20 * time.Millisecond, 2 * time.Second
)

// Run keeps a worker serving until the mount ends, or it is stopped.
func (s *Supervisor) Run() error {
	defer s.close()
	defer close(s.totals)
	for failures := 0; ; {
		w := s.worker
		if w.ready.Version != "" && !w.reaped {
			s.attend(w)
		}
		if err := s.outwait(w); err != nil {
			return err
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
		if w.upgradeTo < 0 {
			s.log.Warn("replacing the worker", "pid", w.pid, "cause", w.end(), "failures", failures)
			s.backOff(w, failures)
		}
		switch {
		case s.stopping || s.successor != nil: // the next round ends it
		case w.upgradeTo >= 0:
			s.upgrade(w.upgradeTo)
		default:
			s.hello.Drop = dropAfter(failures)
			_ = s.start() // the next round deals with a worker that did not get ready
		}
	}
}

func dropAfter(failures int) link.Drop {
	switch {
	case failures < dropWorkAfter:
		return ""
	case failures%dropStateEvery == 0:
		return link.DropState
	}
	return link.DropWork
}

// outwait is await for as long as it takes, unless the supervisor is stopped.
func (s *Supervisor) outwait(w *worker) error {
	const cause = "a killed worker does not exit"
	for !s.await(w) {
		s.engine.makeWay(cause)
		s.idle(w, longestPause)
		if s.stopping {
			return errors.New(cause)
		}
	}
	return nil
}

// backOff waits before the successor of w, and longer with each failure.
func (s *Supervisor) backOff(w *worker, failures int) {
	pause := min(time.Duration(max(failures-1, 0))*pausePerFailure, longestPause)
	if failures < makeWayAfter {
		time.Sleep(pause) // orders wait, since the stop of a mount takes a worker
		return
	}
	if failures == makeWayAfter {
		s.engine.makeWay(fmt.Sprintf("%d workers in a row failed, the last: %s", failures, w.end()))
	}
	s.idle(w, pause)
}

// idle is attend for a time without a worker, after w and after makeWay.
func (s *Supervisor) idle(w *worker, d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.windowEnds:
		s.closeSpareMount()
	case newcomer := <-s.newcomers:
		s.meet(newcomer)
	case o := <-s.orders:
		switch o {
		case orderStop:
			s.stopping = true
		case orderUpgrade:
			s.prepareUpgrade(w)
		}
	}
}

// stop has the engine let go, once no set is half removed.
func (s *Supervisor) stop(w *worker) {
	if !s.stopping {
		s.stopping = true
		s.engine.stop(w)
	}
}

// attend returns once w has exited or been killed.
func (s *Supervisor) attend(w *worker) {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	isPausing := false
	defer func() {
		if isPausing && !s.stopping { // the successor finishes what w has begun
			s.Stop()
		}
	}()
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
			} else if m.Kind == link.KindPause {
				s.stop(w)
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
			if missed == 1 && !s.stopping && time.Since(w.started) > healthyAfter && s.engine.comeBack() {
				w.kill()
				return
			}
			_ = w.socket.Send(link.KindPing, nil) // a dead worker shows in messages
		case <-s.windowEnds:
			s.closeSpareMount()
		case newcomer := <-s.newcomers:
			if s.meet(newcomer) {
				w.kill()
				return
			}
		case o := <-s.orders:
			if o == orderStop && w.ready.Pauses {
				isPausing = true
				_ = w.socket.Send(link.KindPause, nil) // a dead worker shows in messages
			} else if o == orderStop {
				s.stop(w)
			} else if o == orderTotals {
				_ = w.socket.Send(link.KindTotals, nil)
			} else if o == orderUpgrade && !s.stopping && s.prepareUpgrade(w) {
				w.kill()
				return
			}
		}
	}
}
