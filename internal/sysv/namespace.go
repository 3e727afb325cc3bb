package sysv

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// namespace is an IPC namespace with tracked segments. No descriptor of it is
// kept, since that would keep it and all its segments alive.
type namespace struct {
	inode    uint64 // may be used again once the namespace is gone; Info.Same sees through that
	path     string // where it was last found
	segments map[int]*segment
	intents  int // that refer to it
}

var errNoNamespace = errors.New("the IPC namespace is gone")

// parseNamespace reads "ipc:[4026531839]".
func parseNamespace(link string) (inode uint64, ok bool) {
	text, ok := strings.CutPrefix(link, "ipc:[")
	inode, err := strconv.ParseUint(strings.TrimSuffix(text, "]"), 10, 64)
	return inode, ok && err == nil
}

func (t *Tracker) namespace(inode uint64) *namespace {
	ns := t.namespaces[inode]
	if ns == nil {
		ns = &namespace{inode: inode, segments: map[int]*segment{}}
		t.namespaces[inode] = ns
	}
	return ns
}

// namespaceOf returns the namespace of a thread that is blocked in a request.
func (t *Tracker) namespaceOf(tid int) (*namespace, error) {
	path := proc.Path(tid, "ns/ipc")
	link, _ := os.Readlink(path)
	inode, ok := parseNamespace(link)
	if !ok {
		return nil, unix.ESRCH
	}
	ns := t.namespace(inode)
	ns.path = path
	return ns, nil
}

// within runs fn on a thread that is in ns.
func (t *Tracker) within(ns *namespace, fn func() error) error {
	if ns == t.own || ns == t.entered {
		return fn()
	}
	fd, err := ns.open()
	if errors.Is(err, errNoNamespace) {
		if err = t.locate(); err == nil {
			fd, err = ns.open()
		}
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// Make sure of the way back first.
	if err := unix.Setns(t.ownFD, unix.CLONE_NEWIPC); err != nil {
		return err
	}
	if err := unix.Setns(fd, unix.CLONE_NEWIPC); err != nil {
		return err
	}
	t.entered = ns
	defer func() {
		t.entered = nil
		if err := unix.Setns(t.ownFD, unix.CLONE_NEWIPC); err != nil {
			panic(fmt.Errorf("return to the daemon's IPC namespace: %w", err))
		}
	}()
	return fn()
}

func (ns *namespace) open() (int, error) {
	fd, err := unix.Open(ns.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
		return -1, err
	} else if err != nil {
		return -1, errNoNamespace
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Ino != ns.inode {
		unix.Close(fd)
		return -1, errNoNamespace
	}
	return fd, nil
}

// locate finds a way into each namespace, through a process that is in it or a
// mount of it. Those with neither are gone, or out of reach, and get an empty path.
func (t *Tracker) locate() error {
	pids, err := proc.PIDs()
	if err != nil {
		return err
	}
	for _, ns := range t.namespaces {
		ns.path = ""
	}
	found := func(link, path string) {
		if inode, ok := parseNamespace(link); ok && t.namespaces[inode] != nil && t.namespaces[inode].path == "" {
			t.namespaces[inode].path = path
		}
	}
	for _, pid := range pids { // the oldest first, roughly, which tend to stay
		link, tid, _ := proc.Link(pid, "ns/ipc")
		found(link, proc.Path(tid, "ns/ipc"))
	}
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("nsfs"))
	for _, m := range mounts {
		found(m.Root, m.Mountpoint)
	}
	return nil
}
