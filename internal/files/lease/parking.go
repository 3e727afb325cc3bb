package lease

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Parking lets leases outlive the process that has them, so that nobody opens a
// part of a set before a successor has settled its Removal. It is a pair of sockets
// with copies of the descriptors on their way, and another process holds its Exit.
type Parking struct{ entry, Exit int }

// NewParking returns an empty Parking.
func NewParking() (Parking, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 8<<20) // or else it is full sooner
	}
	return Parking{fds[0], fds[1]}, err
}

// Park adds the files of a Removal, as far as there is room, and returns how many messages that took.
func (p Parking) Park(r *Removal) (messages int) {
	const perMessage = 253 // SCM_MAX_FD
	for files := range slices.Chunk(r.files, perMessage) {
		var fds []int
		for _, f := range files {
			fds = append(fds, f.fd)
		}
		if unix.Sendmsg(p.entry, []byte{0}, unix.UnixRights(fds...), nil, 0) == nil {
			messages++
		}
	}
	return messages
}

// Clear closes the copies in the oldest messages, so many at most.
func (p Parking) Clear(messages int) {
	for ; messages > 0; messages-- {
		if size, _ := unix.Read(p.Exit, make([]byte, 1)); size <= 0 {
			return
		}
	}
}
