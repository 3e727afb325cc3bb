package packet

import (
	"bytes"
	"errors"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// An abstract socket vanishes with its process, but anybody can bind any such
// name. So each ends in a random part, and counts only if it is this user's.

// Names returns the names of the abstract sockets that have a prefix, such as "@shmgc/".
func Names(prefix string) ([]string, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	return socketNames(table, prefix), err
}

// socketNames returns the names with this prefix in the text of /proc/net/unix.
func socketNames(table []byte, prefix string) (names []string) {
	for line := range bytes.Lines(table) {
		if i := bytes.Index(line, []byte(" "+prefix)); i >= 0 {
			names = append(names, string(bytes.TrimSuffix(line[i+1:], []byte("\n"))))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Ours reports whether the other end of a socket is this user's.
func Ours(socket int) bool {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Geteuid() {
		return false
	}
	// In a user namespace every other user looks like nobody, so for nobody the
	// uid proves nothing. The right to send a signal does.
	const nobody = 65534
	return peer.Uid != nobody || !errors.Is(unix.Kill(int(peer.Pid), 0), unix.EPERM)
}

// IsOurs is Ours for a connection.
func IsOurs(conn *net.UnixConn) (isOurs bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { isOurs = Ours(int(fd)) }) // or else it is closed
	}
	return isOurs
}
