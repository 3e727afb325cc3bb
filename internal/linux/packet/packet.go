// Package packet carries whole messages, and descriptors with them, over a unix
// socket of type SOCK_SEQPACKET.
//
// It waits in Go's poller. A wait in a system call would have the runtime's
// monitor thread wake some sixty times after each message.
package packet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	maxMessage     = 256 << 10 // more than a socket takes by default
	maxDescriptors = 4
)

// Conn is one end. Any goroutine may send, and one may receive.
type Conn struct {
	*net.UnixConn
	buffer []byte
}

// Open takes over the descriptor of one end.
func Open(fd int) (*Conn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, unix.ENOTSOCK
	}
	return &Conn{UnixConn: unixConn}, nil
}

// Pair returns two connected ends, the second for another process to Open.
func Pair() (ours *Conn, theirs int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, err
	}
	ours, err = Open(fds[0])
	if err != nil {
		unix.Close(fds[1])
	}
	return ours, fds[1], err
}

// A peer that dies with unread messages causes one ECONNRESET, ahead of what it
// sent before. So that error is worth a second try.

// Send sends a message, which is not empty.
func (c *Conn) Send(message []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := c.WriteMsgUnix(message, rights, nil)
	if errors.Is(err, unix.ECONNRESET) {
		_, _, err = c.WriteMsgUnix(message, rights, nil)
	}
	return err
}

// Receive waits for a message. It returns io.EOF once the other end is closed
// and all that it sent has been received.
func (c *Conn) Receive() (message []byte, fds []int, err error) {
	if c.buffer == nil {
		c.buffer = make([]byte, maxMessage)
	}
	rights := make([]byte, unix.CmsgSpace(4*maxDescriptors))
	size, rightsSize, _, _, err := c.ReadMsgUnix(c.buffer, rights)
	if errors.Is(err, unix.ECONNRESET) {
		size, rightsSize, _, _, err = c.ReadMsgUnix(c.buffer, rights)
	}
	if errors.Is(err, io.EOF) || err == nil && size == 0 {
		return nil, nil, io.EOF
	}
	if err != nil {
		return nil, nil, err
	}
	if parts, _ := unix.ParseSocketControlMessage(rights[:rightsSize]); len(parts) > 0 {
		fds, _ = unix.ParseUnixRights(&parts[0]) // the receiver misses what it needs
	}
	return bytes.Clone(c.buffer[:size]), fds, nil
}
