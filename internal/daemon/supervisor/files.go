package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
)

// openFiles opens the descriptors that both engines need.
func (s *Supervisor) openFiles() (err error) {
	for fd, name := range map[int]string{link.FDSlots: "shmgc-requests", link.FDJournalA: "shmgc-state", link.FDJournalB: "shmgc-state"} {
		s.files[fd], err = unix.MemfdCreate(name, unix.MFD_CLOEXEC)
		if err != nil {
			return fmt.Errorf("make a memory file: %w", err)
		}
	}
	s.files[link.FDProgram], err = s.openProgram()
	if err != nil {
		return err
	}
	return s.listenForMetrics()
}

// openProgram opens this process's executable, and notes its path.
func (s *Supervisor) openProgram() (fd int, err error) {
	s.program, err = os.Executable()
	if err != nil {
		return -1, err
	}
	return unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
}

func (s *Supervisor) listenForMetrics() error {
	if s.config.Metrics == "" {
		return nil
	}
	listener, err := net.Listen("tcp", s.config.Metrics)
	if err != nil {
		return fmt.Errorf("metrics=%s: %w; choose another address", s.config.Metrics, err)
	}
	defer listener.Close()
	raw, err := listener.(*net.TCPListener).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.files[link.FDMetrics], dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return errors.Join(err, dupErr)
}

// errListening says that a socket's path is taken by a daemon that lives.
var errListening = errors.New("another daemon listens there")

// bind has the socket fd listen at a path in link.SocketDir.
func bind(fd int, path string, mode os.FileMode) error {
	if os.Mkdir(link.SocketDir, 0o755) == nil {
		_ = os.Chmod(link.SocketDir, 0o755) // whatever the umask
	}
	// The lock keeps two that start at once from each taking the other's socket for a dead one.
	dir, err := os.Open(link.SocketDir)
	if err != nil {
		return fmt.Errorf("make the directory for its socket: %w", err)
	}
	defer dir.Close()
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	address := &unix.SockaddrUnix{Name: path}
	if err := unix.Connect(fd, address); err == nil || errors.Is(err, unix.EAGAIN) {
		return errListening
	}
	_ = os.Remove(path) // a dead daemon's, or else bind says why not
	if err := unix.Bind(fd, address); err != nil {
		return fmt.Errorf("listen on %s: %w", path, err)
	}
	return errors.Join(os.Chmod(path, mode), unix.Listen(fd, 1024))
}

// removeSockets removes the commands' last, since that tells that the daemon is gone.
func (s *Supervisor) removeSockets() {
	for _, path := range []string{s.socketPath, s.controlPath} {
		_ = os.Remove(path) // it is empty, or else the next daemon does
	}
	s.socketPath, s.controlPath = "", ""
}

func (s *Supervisor) closeFile(number int) {
	if s.files[number] >= 0 {
		unix.Close(s.files[number])
		s.files[number] = -1
	}
}

// close ends the worker and lets go of everything. Unless another supervisor has
// the FUSE device too, that fails whatever still waits on the mount.
func (s *Supervisor) close() {
	if s.worker != nil {
		s.worker.kill()
		s.await(s.worker)
	}
	s.removeSockets()
	for number := range s.files {
		s.closeFile(number)
	}
	for _, fd := range s.kept {
		unix.Close(fd)
	}
	clear(s.kept)
	s.closeSpareMount()
}
