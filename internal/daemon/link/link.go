// Package link is the socket between the supervisor and its worker.
//
// After an upgrade an old supervisor talks to a new worker. So the descriptors
// and messages here keep their meaning for good, Hello and Ready may only gain
// fields, and both sides ignore a message that they do not know.
package link

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Stage is the first argument of a worker. With CheckArg after it, the program
// exits 0 if it can be a worker and does nothing else.
const (
	Stage    = "__worker"
	CheckArg = "--check"
)

// The descriptors that a worker starts with.
const (
	FDSocket = 3 + iota
	FDFuse
	FDStore
	FDSlots
	FDJournalA
	FDJournalB
	FDProgram // the worker's own executable
	FDMetrics // a listening socket, if there is a metrics= option
)

// Kind is the first byte of a message.
type Kind byte

// The messages.
const (
	KindHello  Kind = 'H' // to the worker: a Hello, then Hello.Kept times KindKeep
	KindReady  Kind = 'R' // to the supervisor: a Ready
	KindError  Kind = 'E' // to the supervisor: why the worker cannot start
	KindKeep   Kind = 'K' // a node id, with a descriptor to keep for it or without to drop it
	KindPing   Kind = 'P' // to the worker, which sends it back
	KindQuit   Kind = 'Q' // to the worker: exit once idle. To the supervisor: unmount
	KindTotals Kind = 'T' // to the worker, which answers with its control.Totals
)

// Hello tells a worker what it serves.
type Hello struct {
	Dir         string
	Device      uint64 // of the FUSE mount
	Options     string // as mounted; the journal has later changes
	Covered     bool
	Mounted     time.Time
	Restarts    int  // 0 for the first worker
	Passthrough bool // as the first worker found
	Kept        int
	Ephemeral   bool // end with the supervisor, and not on a signal
}

// Ready says that a worker serves.
type Ready struct {
	Version     string
	Passthrough bool
}

// Message is a received message. FD is -1 if it came with none.
type Message struct {
	Kind Kind
	Body []byte
	FD   int
}

// Node returns the body of a KindKeep.
func (m Message) Node() uint64 {
	if len(m.Body) < 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(m.Body)
}

// Socket is one end. Any goroutine may send, and one may receive.
//
// It waits in Go's poller. A wait in a system call would have the runtime's
// monitor thread wake some sixty times after each ping.
type Socket struct {
	file *os.File
	raw  syscall.RawConn
}

// Open takes over the descriptor of one end.
func Open(fd int) (s Socket, err error) {
	if _, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err == nil {
		s.file = os.NewFile(uintptr(fd), "link")
		s.raw, err = s.file.SyscallConn()
	}
	return s, err
}

// Pair returns two connected ends, the second for the worker to Open.
func Pair() (ours Socket, theirs int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		ours, err = Open(fds[0])
	}
	return ours, fds[1], err
}

// retry makes a call until it neither would block nor is interrupted.
//
// A peer that dies with unread messages causes one ECONNRESET, ahead of what it
// sent before.
func retry(await func(func(uintptr) bool) error, call func(fd int) error) (err error) {
	closed := await(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNRESET); {
			err = call(int(fd))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(closed, err)
}

// Send sends a message, with descriptors if any are given.
func (s Socket) Send(kind Kind, body []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	message := append([]byte{byte(kind)}, body...)
	return retry(s.raw.Write, func(fd int) error { return unix.Sendmsg(fd, message, rights, nil, unix.MSG_NOSIGNAL) })
}

// SendJSON sends a message whose body is v.
func (s Socket) SendJSON(kind Kind, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.Send(kind, body)
}

// SendKeep sends a KindKeep; fd may be -1.
func (s Socket) SendKeep(node uint64, fd int) error {
	body := binary.LittleEndian.AppendUint64(nil, node)
	if fd < 0 {
		return s.Send(KindKeep, body)
	}
	return s.Send(KindKeep, body, fd)
}

// Receive waits for a message. It returns io.EOF once the other end is closed
// and all that it sent has been received.
func (s Socket) Receive() (Message, error) {
	var buf []byte
	control, controlSize := make([]byte, unix.CmsgSpace(4)), 0
	err := retry(s.raw.Read, func(fd int) error {
		size, _, _, _, err := unix.Recvmsg(fd, nil, nil, unix.MSG_PEEK|unix.MSG_TRUNC)
		if err != nil || size == 0 {
			return cmp.Or(err, io.EOF)
		}
		buf = make([]byte, size)
		_, controlSize, _, _, err = unix.Recvmsg(fd, buf, control, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return Message{}, err
	}
	m := Message{Kind: Kind(buf[0]), Body: buf[1:], FD: -1}
	if parts, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(parts) > 0 {
		if fds, _ := unix.ParseUnixRights(&parts[0]); len(fds) > 0 {
			m.FD = fds[0]
		}
	}
	return m, nil
}

// Close closes this end.
func (s Socket) Close() { s.file.Close() }
