package worker

import (
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
)

// answerSupervisor closes asked when the worker is to exit. It closes replaced,
// and keeps the lock, once a stand-in waits for that.
func (w *worker) answerSupervisor(asked, replaced chan<- struct{}) {
	signal.Ignore(unix.SIGHUP, unix.SIGPIPE)
	terminate := make(chan os.Signal, 1)
	if w.hello.Ephemeral {
		signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGQUIT)
	} else {
		signal.Notify(terminate, unix.SIGTERM, unix.SIGINT)
	}
	finish := sync.OnceFunc(func() { close(asked) })
	go func() {
		for range terminate {
			if w.socket.Send(link.KindQuit, nil) == nil {
				continue
			}
			w.engine.withdraw()
			finish()
		}
	}()
	parting, quitting := map[int]int{}, false
	var memory trimmer
	for m, err := w.socket.Receive(); err == nil; m, err = w.socket.Receive() {
		switch m.Kind {
		case link.KindPing:
			w.state.AwaitSignOfLife()             // every request needs the lock
			_ = w.socket.Send(link.KindPing, nil) // the next Receive tells
			memory.tick()
		case link.KindPause:
			go func() { // pings are answered meanwhile
				w.state.Do(w.collector.Finish)
				_ = w.socket.Send(link.KindPause, nil) // the next Receive tells
			}()
		case link.KindFile:
			parting[int(m.Node())] = m.FD
		case link.KindQuit:
			if link.Quit(m.Body) == link.QuitAndLinger && !w.hello.Ephemeral {
				err := w.linger(parting)
				if err == nil {
					close(replaced)
					return
				}
				w.log.Error("programs that still have the mount will get ENOTCONN", "error", err)
			}
			quitting = true
			finish()
		case link.KindTotals:
			var totals control.Totals
			w.state.Do(func() { totals = report.Totals(w.history) })
			_ = w.socket.SendJSON(link.KindTotals, totals)
		}
	}
	if w.hello.Ephemeral {
		w.state.Lock()
		w.engine.handOver() // to nobody: it ends with its supervisor
		close(replaced)
		return
	}
	if quitting {
		return
	}
	err := w.replaceSupervisor()
	if err == nil {
		close(replaced)
		return
	}
	w.state.Lock()
	defer w.state.Unlock()
	w.history.Warn("the supervisor is gone and cannot be replaced (" + err.Error() + "), so nothing will replace this worker; " +
		"end the daemon and start it again when you can")
}
