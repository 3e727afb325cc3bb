package worker

import (
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/mounts"
)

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
		if !w.hello.Watch {
			w.awaitQuiet()
		}
		ended <- struct{}{}
	})
	go func() {
		for range terminate {
			if w.socket.Send(link.KindQuit, nil) == nil {
				continue
			}
			if !w.hello.Watch {
				_ = mounts.Detach(w.hello.Dir, w.hello.Device) // gone already, or not ours to remove
			}
			finish()
		}
	}()
	for m, err := w.socket.Receive(); err == nil; m, err = w.socket.Receive() {
		switch m.Kind {
		case link.KindPing:
			w.state.AwaitSignOfLife()             // every request needs the lock
			_ = w.socket.Send(link.KindPing, nil) // the next Receive tells
		case link.KindQuit:
			go finish()
		case link.KindTotals:
			var totals control.Totals
			w.state.Do(func() { totals = report.Totals(w.history) })
			_ = w.socket.SendJSON(link.KindTotals, totals)
		}
	}
	if w.hello.Ephemeral {
		ended <- struct{}{}
		return
	}
	w.state.Lock()
	defer w.state.Unlock()
	w.history.Warn("the supervisor is gone, so nothing will replace this worker; end the daemon and start it again when you can")
}

// awaitQuiet gives write-back and the calls under way a moment to finish.
func (w *worker) awaitQuiet() {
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
