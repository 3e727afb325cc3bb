package worker

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
)

// keepTime is how long a request waits for the supervisor to be sent a descriptor.
const keepTime = 100 * time.Millisecond

// keepQueue sends the supervisor the descriptors that it is to keep. A request
// normally waits for that, so that its file outlives the worker from its reply on.
// But a supervisor that has stopped must not stop the requests.
type keepQueue struct {
	socket link.Socket
	wake   chan struct{}

	mu      sync.Mutex
	pending map[uint64]keep // by node; a later one replaces an earlier
	stalled bool            // a wait has timed out, and pending has not been empty since
}

type keep struct {
	fd   int           // a copy of our own, or -1 to have the supervisor's dropped
	sent chan struct{} // nil if fd is -1
}

func newKeepQueue(socket link.Socket) *keepQueue {
	q := &keepQueue{socket: socket, wake: make(chan struct{}, 1), pending: map[uint64]keep{}}
	go func() {
		for range q.wake {
			for q.sendOne() {
			}
		}
	}()
	return q
}

// Keep is fs.Config.Keep.
func (q *keepQueue) Keep(node uint64, fd int) {
	k := keep{fd: -1}
	if fd >= 0 {
		k.fd, _ = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) // or else it is not kept
		k.sent = make(chan struct{})
	}
	q.mu.Lock()
	if earlier, ok := q.pending[node]; ok && earlier.fd >= 0 {
		unix.Close(earlier.fd)
	}
	q.pending[node] = k
	stalled := q.stalled
	q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
	if k.sent == nil || stalled {
		return
	}
	select {
	case <-k.sent:
	case <-time.After(keepTime):
		q.mu.Lock()
		q.stalled = true
		q.mu.Unlock()
	}
}

func (q *keepQueue) sendOne() (more bool) {
	q.mu.Lock()
	for node, k := range q.pending {
		delete(q.pending, node)
		q.mu.Unlock()
		_ = q.socket.SendKeep(node, k.fd) // without a supervisor there is no successor
		if k.fd >= 0 {
			unix.Close(k.fd)
		}
		if k.sent != nil {
			close(k.sent)
		}
		return true
	}
	q.stalled = false
	q.mu.Unlock()
	return false
}
