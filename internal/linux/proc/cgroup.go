package proc

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Cgroups are the paths of a process's cgroups, empty where it has none.
type Cgroups struct {
	Unified string // v2
	Memory  string // the v1 memory hierarchy
}

// ReadCgroups returns the cgroups of a process or thread.
func ReadCgroups(pid int) (Cgroups, error) {
	for size := 1024; ; size *= 8 {
		text, err := read(Path(pid, "cgroup"), make([]byte, size))
		if errors.Is(err, unix.ENOENT) && unix.Access(Path(pid, "stat"), unix.F_OK) == nil {
			return Cgroups{}, nil // a kernel without cgroups
		}
		if len(text) < size {
			return parseCgroups(string(text)), err
		}
	}
}

func parseCgroups(text string) (c Cgroups) {
	for line := range strings.Lines(text) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		switch controllers, path, _ := strings.Cut(rest, ":"); {
		case !strings.HasPrefix(path, "/"):
		case controllers == "":
			c.Unified = strings.Clone(path)
		case slices.Contains(strings.Split(controllers, ","), "memory"):
			c.Memory = strings.Clone(path)
		}
	}
	return c
}

// Hierarchy is where a cgroup hierarchy is mounted. It is empty if nowhere.
type Hierarchy []*mountinfo.Info

// Hierarchies finds the mounts of cgroup v2, and of v1's memory controller.
func Hierarchies() (unified, memory Hierarchy) {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	for _, m := range mounts {
		if m.FSType == "cgroup2" {
			unified = append(unified, m)
		} else if slices.Contains(strings.Split(m.VFSOptions, ","), "memory") {
			memory = append(memory, m)
		}
	}
	return unified, memory
}

// ErrCgroupHidden says that no mount shows the place where a cgroup would be.
var ErrCgroupHidden = errors.New("the cgroup cannot be seen from here")

// Open opens the directory of a cgroup. It returns ENOENT only if the hierarchy
// itself says that there is none.
func (h Hierarchy) Open(path string) (fd int, err error) {
	for _, m := range h {
		rest, ok := strings.CutPrefix(path+"/", strings.TrimSuffix(m.Root, "/")+"/")
		if !ok || path == "" || strings.HasPrefix(rest, "../") {
			continue // outside this mount, or outside the daemon's cgroup namespace
		}
		fd, err := openInMount(m, "./"+rest)
		if !errors.Is(err, ErrCgroupHidden) {
			return fd, err
		}
	}
	return -1, ErrCgroupHidden
}

// openInMount opens a directory of m, unless another mount is in the way. Such a
// mount may be anything, so nothing is asked of it.
func openInMount(m *mountinfo.Info, path string) (int, error) {
	top, err := unix.Open(m.Mountpoint, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, ErrCgroupHidden
	}
	defer unix.Close(top)
	var st unix.Statx_t
	if unix.Statx(top, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &st) != nil || st.Mnt_id != uint64(m.ID) {
		return -1, ErrCgroupHidden
	}
	return openUnhidden(top, path, unix.O_RDONLY|unix.O_DIRECTORY)
}

func openUnhidden(dir int, path string, flags uint64) (int, error) {
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.EXDEV) {
		err = ErrCgroupHidden
	}
	return fd, err
}

// OpenEvents returns the id of a v2 cgroup and its cgroup.events, which signals
// POLLPRI when it changes. The root has no such file and never empties: its fd is -1.
func (h Hierarchy) OpenEvents(path string) (id uint64, fd int, err error) {
	dir, err := h.Open(path)
	if err != nil {
		return 0, -1, err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil {
		return 0, -1, err
	}
	fd, err = openUnhidden(dir, "cgroup.events", unix.O_RDONLY)
	if errors.Is(err, unix.ENOENT) && path == "/" {
		return st.Ino, -1, nil
	}
	return st.Ino, fd, err
}

// Emptied reports whether the cgroup of an open cgroup.events has no process left.
func Emptied(events int) bool {
	var buf [128]byte
	n, err := unix.Pread(events, buf[:], 0)
	return errors.Is(err, unix.ENODEV) || err == nil && bytes.Contains(buf[:n], []byte("populated 0"))
}
