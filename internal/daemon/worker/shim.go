package worker

import (
	"io"
	"math"

	"golang.org/x/sys/unix"

	"shmgc/internal/control/shim"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

// answerShim answers one question of the shim's. It is called without the lock.
func (w *watchWorker) answerShim(from io.Reader, caller callerAddress) {
	q, err := shim.ReadQuestion(from)
	if err != nil {
		return
	}
	w.state.Lock()
	defer w.state.Unlock()
	answer, rights := shim.NotWatched, []byte(nil)
	_, isWatched := w.watcher.Watches(q.Filesystem, caller.ID)
	switch {
	case isWatched && q.Topic == shim.SysV:
		answer = w.tellSegments(q, caller.Thread)
	case isWatched:
		var ring *shim.Ring
		if answer, ring = w.watcher.Answer(q, caller.Asker); ring != nil {
			rights = unix.UnixRights(ring.FD)
		}
	}
	w.state.Commit()
	// The lock keeps the ring open. This is all that is ever sent, so it does not wait.
	_, _, _ = caller.conn.WriteMsgUnix([]byte{byte(answer)}, rights, nil) // the process may have ended
}

// tellSegments passes a message on. Among many containers it counts only in one that is scanned, and so has not opted out.
func (w *watchWorker) tellSegments(q shim.Question, caller proc.Thread) shim.Answer {
	if w.config.SysV == "off" || w.watchesAll() && !w.segments.ScansThatOf(caller.ID) {
		return shim.No
	}
	if tid := int(min(q.Number, math.MaxInt32)); unix.Tgkill(caller.ID, tid, 0) == nil { // or else it counts in another pid namespace
		caller.ID = tid
	}
	if w.segments.Receive(command{holders.Background(w.state), caller}, q.Text) != nil {
		return shim.No
	}
	return shim.Yes
}

// windUp carries out control.AttrWindUp. A grace that was made longer is waited for.
func (w *watchWorker) windUp() error {
	w.watcher.CatchUp()
	w.watcher.Stop()
	isWaived := w.config.Grace <= mountopts.Default().Grace
	if isWaived && !w.collector.Occupied() {
		w.collector.ReclaimAll()
		w.watcher.Stop()
	}
	_, orphans := w.collector.Spare()
	if w.collector.Occupied() || orphans > 0 && w.config.Grace != mountopts.Never {
		return unix.EBUSY
	}
	return nil
}
