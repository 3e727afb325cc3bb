// Package proc asks the kernel about other processes: who they are, whom they
// were forked from, what system call they are in, and how they ended.
package proc

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

var errMalformed = errors.New("unexpected text in /proc")

// Path returns the name of one of a process's or thread's files.
func Path(pid int, name string) string {
	return "/proc/" + strconv.Itoa(pid) + "/" + name
}

// FDPath returns a name for the file that fd refers to, even an O_PATH one.
func FDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// read returns the start of a /proc file, as much as fits in buf.
func read(name string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	n, err := unix.Read(fd, buf)
	return buf[:max(n, 0)], err
}

// Vanished reports whether err means that the process no longer exists.
func Vanished(err error) bool {
	return errors.Is(err, unix.ESRCH) || errors.Is(err, unix.ENOENT)
}

// CheckView verifies that /proc shows this process's own pid namespace.
// Through another one, a pid would name some other process.
func CheckView() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc is missing or belongs to another pid namespace; mount this namespace's own (unshare --mount-proc)")
	}
	return nil
}

// PIDs lists the processes.
func PIDs() ([]int, error) { return numbered("/proc") }

// Threads lists the threads of a process.
func Threads(pid int) ([]int, error) { return numbered(Path(pid, "task")) }

func numbered(dir string) ([]int, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	var ids []int
	for _, name := range names {
		if id, err := strconv.Atoi(name); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Link reads one of a process's links, such as "exe" or "ns/ipc". Those of a
// process whose first thread has exited are found through another thread.
func Link(pid int, name string) (target string, tid int, err error) {
	target, err = os.Readlink(Path(pid, name))
	if !errors.Is(err, unix.ENOENT) {
		return target, pid, err
	}
	tids, _ := Threads(pid)
	for _, tid := range tids {
		if target, err := os.Readlink(Path(tid, name)); err == nil {
			return target, tid, nil
		}
	}
	return "", 0, err
}
