package presence

import (
	"fmt"
	"maps"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/proc"
)

// Worker is a process of a mount that /proc shows. Early releases do not announce
// themselves, and can be found only like this.
type Worker struct {
	PID       int
	Dir       string // its mount, through /proc
	Store     File   // zero if that may not be seen or believed, and likewise for
	Namespace uint64 // its IPC namespace
}

// MountWorkers returns the workers that /proc shows, but for those known to be watchers.
// It fails if a process of root's or of this user's may be one, and does not answer.
func MountWorkers() (all []Worker, err error) {
	pids, _ := proc.PIDs() // without /proc, Find has failed already
	for _, pid := range pids {
		if pid == os.Getpid() || !isNamedLikeADaemon(pid) {
			continue
		}
		w, err := proc.Promptly(pid, func() (Worker, error) { return workerAt(pid), nil }, nil)
		if err != nil && mayBeATrustedDaemon(pid) { // anybody can take that name
			return nil, fmt.Errorf("look for shmgc daemons: pid %d may be one, and %w", pid, err)
		}
		if w.PID != 0 {
			all = append(all, w)
		}
	}
	return all, nil
}

func mayBeATrustedDaemon(pid int) bool {
	uid, err := proc.RealUID(pid)
	return err == nil && isTrusted(uid) && proc.HasCapability(pid, unix.CAP_SYS_ADMIN)
}

func workerAt(pid int) Worker {
	cmdline, _ := os.ReadFile(proc.Path(pid, "cmdline"))
	args := strings.Split(string(cmdline), "\x00")
	store := proc.Path(pid, fmt.Sprint("fd/", link.FDStore))
	target, _ := os.Readlink(store)
	if len(args) <= 3 || args[1] != link.Stage || strings.HasPrefix(target, "/memfd:") {
		return Worker{}
	}
	file, owner := fileAt(store)
	namespace, _ := fileAt(proc.Path(pid, "ns/ipc"))
	w := Worker{PID: pid, Dir: proc.Path(pid, "root"+args[2])}
	a, _ := authorAt(pid) // or else it has ended
	if a.may(lock{file, serving}, owner) {
		w.Store = file
	}
	if a.may(lock{file, ofNamespace(namespace.Inode)}, owner) {
		w.Namespace = namespace.Inode
	}
	return w
}

func fileAt(path string) (file File, owner uint32) {
	var st unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_UID, &st) // zero stands for unknown
	return File{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}, st.Uid
}

// FindAll is Find, with the mounts that only MountWorkers shows.
func FindAll() (Daemons, error) {
	announced, err := Find()
	if err != nil {
		return nil, err
	}
	workers, err := MountWorkers()
	if err != nil {
		return nil, err
	}
	all := Daemons{}
	for _, w := range workers {
		all[w.Store] = Daemon{serving: true}
	}
	maps.Copy(all, announced)
	return all, nil
}
