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
func MountWorkers() (all []Worker) {
	pids, _ := proc.PIDs() // without /proc, Find has failed already
	for _, pid := range pids {
		if !isNamedLikeADaemon(pid) {
			continue
		}
		w, _ := proc.Promptly(pid, func() (Worker, error) { return workerAt(pid), nil }, nil) // anybody can take that name
		if w.PID != 0 {
			all = append(all, w)
		}
	}
	return all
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

// WithEarlyReleases returns the daemons, and the mounts that only MountWorkers shows.
func (all Daemons) WithEarlyReleases() Daemons {
	more := Daemons{}
	for _, w := range MountWorkers() {
		more[w.Store] = Daemon{serving: true}
	}
	maps.Copy(more, all)
	return more
}
