package holders

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
)

// Where the daemon learns how a process ended, once its parent has reaped it.
const (
	FromPidfd     = "pidfd"     // Linux 6.15 and later
	FromConnector = "connector" // the proc connector
	FromNowhere   = "none"
)

// End returns how a dead process ended. SIGPIPE counts as success, since
// pipelines end that way.
func (h *Holder) End() gc.End {
	status := unix.WaitStatus(h.ended - 1)
	switch {
	case h.ended == 0:
		return gc.Unknown
	case status == 0, status.Signaled() && status.Signal() == unix.SIGPIPE:
		return gc.Succeeded
	case status.Signaled():
		return gc.Killed
	}
	return gc.Failed
}

// Ending returns "exit N" or "signal NAME" for a dead process, or "" if the
// kernel did not tell.
func (h *Holder) Ending() string {
	status := unix.WaitStatus(h.ended - 1)
	switch {
	case h.ended == 0:
		return ""
	case !status.Signaled():
		return fmt.Sprint("exit ", status.ExitStatus())
	case unix.SignalName(status.Signal()) != "":
		return "signal " + unix.SignalName(status.Signal())
	}
	return fmt.Sprintf("signal %d", status.Signal())
}

// connectorKey stands for the connector among the keys of the watched holders.
const connectorKey = 0

// ListenForEndings finds out where this kernel tells how a process ended, and
// returns that. It is called once, before the table is in use.
func (t *Table) ListenForEndings() (from string) {
	t.pidfdTells = proc.PidfdTellsStatus()
	if !t.pidfdTells {
		t.connect(proc.Exits)
	}
	return t.endingsFrom()
}

func (t *Table) endingsFrom() string {
	switch {
	case t.pidfdTells:
		return FromPidfd
	case t.connector != nil:
		return FromConnector
	}
	return FromNowhere
}

// connect subscribes to the connector, if that can be had.
func (t *Table) connect(interest proc.Interest) {
	if connector, err := proc.OpenConnector(interest); err == nil {
		t.listenTo(connector)
	}
}

func (t *Table) listenTo(connector *proc.Connector) {
	if unix.EpollCtl(t.epoll, unix.EPOLL_CTL_ADD, connector.FD, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: connectorKey}) == nil {
		t.connector = connector
	} else {
		connector.Close()
	}
}

// dying is a dead process whose status the connector has yet to announce. The
// kernel signals the pidfd first, and the parent may reap it in between.
type dying struct {
	holder *Holder
	buried chan struct{}
}

// announcementTime is how long a dying process counts as alive at most.
const announcementTime = time.Second

// exited acts on a pidfd that has become readable.
func (t *Table) exited(h *Holder) {
	if !h.life.recorded && !t.recalls { // so nobody will ask how
		t.died(h)
		return
	}
	if status, ok := proc.WaitStatus(h.life.fd, h.PID, h.start()); ok {
		h.life.announced = withThread(h.life.announced, status)
	}
	if h.life.announced <= succeeded && t.connector != nil { // other threads may have ended otherwise
		t.readConnector()
	}
	if h.life.announced != 0 && !t.feed.awaitsThreads(h) || t.connector == nil || t.dying[h.PID].holder != nil {
		t.died(h)
		return
	}
	t.unwatch(h)
	t.dying[h.PID] = dying{h, make(chan struct{})}
	time.AfterFunc(announcementTime, func() { t.State.Do(func() { t.endDying(h) }) })
}

func (t *Table) endDying(h *Holder) {
	if d := t.dying[h.PID]; d.holder == h {
		delete(t.dying, h.PID)
		t.died(h)
		close(d.buried)
	}
}

// readConnector takes in the connector's news. A process's status is that of its
// first thread, unless others outlived that one. The kill of another thread before
// that proves nothing, since seccomp can kill one alone.
func (t *Table) readConnector() {
	for exit, ok := t.connector.Read(); ok; exit, ok = t.connector.Read() {
		t.hear(exit)
		if exit.What != proc.Ended {
			continue
		}
		h := t.dying[exit.PID].holder
		if h == nil {
			h = t.byPID[exit.PID]
		}
		if h != nil && !h.life.superseded && (exit.Thread == exit.PID || h.life.announced != 0 || t.feed.wasOutlived(exit.PID)) {
			h.life.announced = withThread(h.life.announced, exit.Status)
			if !t.feed.awaitsThreads(h) {
				t.endDying(h)
			}
		}
	}
}

// succeeded is the wait status + 1 of an exit with status 0.
const succeeded = 1

// withThread returns a process's wait status + 1 after one more of its threads has
// ended. Threads that end by themselves give 0, which says nothing of the process.
func withThread(ended uint32, status int) uint32 {
	if status == 0 {
		return max(ended, succeeded)
	}
	return uint32(status) + 1
}
