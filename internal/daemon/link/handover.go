package link

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A stand-in is a supervisor that a worker starts when its own is leaving or has
// died. It listens on a socket, through which a new shmgc mount takes over from it:
//
//	newcomer                       stand-in
//	KindTakeOver           ->
//	                       <-      a Handover without Kept
//	attaches the mount             still serves, and goes on if the newcomer hangs up
//	KindQuit               ->      kills its worker
//	                       <-      a Handover without Files
//	starts a worker                exits
//
// shmgc watch --replace takes over in the same way, from any supervisor of a watcher.

// StandInStage is the first argument of a stand-in. It gets a Handover on
// FDSocket, answers KindReady, and starts its worker once that socket is closed.
const StandInStage = "__standin"

// SocketDir is where daemons listen.
const SocketDir = "/run/shmgc"

// Handover is all that a supervisor holds.
type Handover struct {
	Hello Hello
	Files map[int]int // by their number in a worker, and FDMount
	Kept  map[uint64]int
}

// SendHandover sends copies of h's descriptors, and last its Hello.
func (s Socket) SendHandover(h Handover) (err error) {
	for number, fd := range h.Files {
		err = errors.Join(err, s.sendNumbered(KindFile, uint64(number), fd))
	}
	for node, fd := range h.Kept {
		err = errors.Join(err, s.SendKeep(node, fd))
	}
	if err != nil {
		return err
	}
	return s.SendJSON(KindHello, h.Hello)
}

// ReceiveHandover is the other end of SendHandover.
func (s Socket) ReceiveHandover() (Handover, error) {
	h := Handover{Files: map[int]int{}, Kept: map[uint64]int{}}
	for {
		m, err := s.Receive()
		switch {
		case err != nil:
			h.Close()
			return Handover{}, err
		case m.Kind == KindFile:
			h.Files[int(m.Node())] = m.FD
		case m.Kind == KindKeep:
			h.Kept[m.Node()] = m.FD
		case m.Kind == KindHello:
			err := json.Unmarshal(m.Body, &h.Hello)
			return h, err
		}
	}
}

// Close closes the descriptors.
func (h Handover) Close() {
	for _, fd := range h.Files {
		unix.Close(fd)
	}
	for _, fd := range h.Kept {
		unix.Close(fd)
	}
}

// StandInSocket returns where a stand-in listens for whoever would mount on dir,
// which is absolute and has no symlink. The name stands for what shows there now.
func StandInSocket(dir string) (string, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st); err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%d %d %s", st.Dev_major, st.Dev_minor, st.Ino, dir))
	return fmt.Sprintf("%s/mount-%x.sock", SocketDir, sum[:12]), nil
}

// DialStandIn connects to the stand-in for dir, and fails if there is none.
func DialStandIn(dir string) (Socket, error) {
	path, err := StandInSocket(dir)
	if err != nil {
		return Socket{}, err
	}
	return Dial(path)
}

// WatcherSocket returns where the supervisor listens that watches one filesystem, or for 0 all.
func WatcherSocket(filesystem uint64) string {
	return fmt.Sprintf("%s/replace-%016x.sock", SocketDir, filesystem)
}

// Dial connects to a supervisor of this user's.
func Dial(path string) (Socket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Socket{}, err
	}
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		unix.Close(fd)
		return Socket{}, err
	}
	return OpenOwn(fd)
}

// OpenOwn is Open for a connection whose other end must be this user's.
func OpenOwn(fd int) (Socket, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Geteuid() {
		unix.Close(fd)
		return Socket{}, unix.EPERM
	}
	return Open(fd)
}

// Dismiss tells the stand-in for dir, if there is one, that no new mount is coming.
// Unless some program still has its mount it then ends, which is waited for.
func Dismiss(dir string) {
	s, err := DialStandIn(dir)
	if err != nil {
		return
	}
	defer s.Close()
	s.SetTimeout(2 * time.Second)
	if s.Send(KindLetGo, nil) == nil {
		_, _ = s.Receive() // it ends with the stand-in
	}
}
