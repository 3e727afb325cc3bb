package supervisor

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/proc"
)

// namespacesOf returns the namespaces of a process that its saved state depends on.
func namespacesOf(pid int) map[string]string {
	all := map[string]string{}
	for _, kind := range []string{"pid", "ipc", "cgroup", "net"} {
		all[kind] = proc.Namespace(pid, kind)
	}
	return all
}

// listenForNewcomers lets another supervisor take over: see package link.
func (s *Supervisor) listenForNewcomers(path string) error {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := bind(listener, path, 0o600); err != nil {
		unix.Close(listener)
		return err
	}
	s.socketPath = path
	go func() {
		for {
			fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors
			} else if newcomer, err := link.OpenOwn(fd); err == nil {
				s.newcomers <- newcomer
			}
		}
	}()
	return nil
}

// meet answers somebody who has connected, and reports whether they take over.
func (s *Supervisor) meet(newcomer link.Socket) (yields bool) {
	if s.stopping || s.successor != nil {
		newcomer.Close()
		return false
	}
	newcomer.SetTimeout(takeoverTimeout)
	m, _ := newcomer.Receive()
	if m.Kind == link.KindLetGo {
		s.closeSpareMount()
		time.AfterFunc(time.Second, newcomer.Close)
		return false
	}
	offer := link.Handover{Hello: s.hello, Files: map[int]int{}}
	offer.Hello.Namespaces = namespacesOf(os.Getpid())
	for number, fd := range s.files {
		if fd >= 0 {
			offer.Files[number] = fd
		}
	}
	if s.spareMount >= 0 {
		offer.Files[link.FDMount] = s.spareMount
	}
	if m.Kind == link.KindTakeOver && newcomer.SendHandover(offer) == nil {
		m, _ = newcomer.Receive()
		if m.Kind == link.KindQuit {
			s.successor = &newcomer
			return true
		}
	}
	newcomer.Close()
	return false
}

// yield ends a takeover, once the worker is dead.
func (s *Supervisor) yield() error {
	s.controlPath = "" // the successor listens there now
	s.removeSockets()
	s.log.Info("another daemon has taken over", "dir", s.hello.Dir)
	return s.successor.SendHandover(link.Handover{Hello: s.hello, Kept: s.kept})
}
