package sysv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// namespace is an IPC namespace with tracked segments. No descriptor of it is
// kept, since that would keep it and all its segments alive.
type namespace struct {
	inode    uint64 // may be used again once the namespace is gone; Info.Same sees through that
	path     string // where it was last found
	tid      int    // whose entry in /proc that is, or 0 for a mount
	segments map[int]*segment
	intents  int // that refer to it
	// sharedUntil is how long another daemon is taken to track segments in it too.
	sharedUntil time.Duration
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
	ns.path, ns.tid = path, tid
	return ns, nil
}

// within runs fn on a thread that is in ns.
func (t *Tracker) within(ns *namespace, fn func() error) error {
	if ns == t.own || ns == t.entered {
		return fn()
	}
	fd, err := ns.open(t.nsfs)
	if errors.Is(err, errNoNamespace) {
		incomplete := t.locate()
		fd, err = ns.open(t.nsfs)
		if errors.Is(err, errNoNamespace) && incomplete != nil {
			err = incomplete
		} else if errors.Is(err, errNoNamespace) {
			ns.path = ""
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

// open opens ns where it was last found. It waits neither for a process that is
// stuck, nor for a filesystem: the one with a mount of it may be this daemon's own.
func (ns *namespace) open(nsfs uint64) (fd int, err error) {
	path := ns.path
	if ns.tid != 0 {
		fd, err = proc.AtOnce(ns.tid, func() (int, error) {
			return unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		}, func(late int) { unix.Close(late) })
	} else {
		const resolveCached = 0x20 // Linux 5.12
		fd, err = unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolveCached})
	}
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE), errors.Is(err, unix.ENOMEM), errors.Is(err, proc.ErrStuck):
		return -1, err
	case err != nil:
		return -1, errNoNamespace
	}
	defer unix.Close(fd)
	if identify(fd) != [2]uint64{nsfs, ns.inode} {
		return -1, errNoNamespace
	}
	return unix.Open(proc.FDPath(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// identify returns the device and the inode number of a file, without asking its filesystem.
func identify(fd int) [2]uint64 {
	var st unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st) // or else it is no namespace
	return [2]uint64{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}
}

// locate finds a way into each namespace, through a process that is in it or a
// mount of it. Those with neither are gone, or out of reach, and get an empty path.
// It returns proc.ErrStuck if some process could not be asked.
func (t *Tracker) locate() (err error) {
	pids, err := proc.PIDs()
	if err != nil {
		return err
	}
	for _, ns := range t.namespaces {
		ns.path, ns.tid = "", 0
	}
	found := func(link, path string, tid int) {
		inode, ok := parseNamespace(link)
		if ns := t.namespaces[inode]; ok && ns != nil && ns.path == "" {
			ns.path, ns.tid = path, tid
		}
	}
	type member struct {
		link string
		tid  int
	}
	for _, pid := range pids { // the oldest first, roughly, which tend to stay
		m, stuck := proc.AtOnce(pid, func() (m member, _ error) {
			m.link, m.tid, _ = proc.Link(pid, "ns/ipc") // or else it has ended
			return m, nil
		}, nil)
		found(m.link, proc.Path(m.tid, "ns/ipc"), m.tid)
		err = cmp.Or(err, stuck)
	}
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("nsfs"))
	for _, m := range mounts {
		found(m.Root, m.Mountpoint, 0)
	}
	return err
}
