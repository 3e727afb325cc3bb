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

// Open opens the directory of a cgroup.
func (h Hierarchy) Open(path string) (fd int, err error) {
	err = unix.ENOENT
	for _, m := range h {
		rest, ok := strings.CutPrefix(path+"/", strings.TrimSuffix(m.Root, "/")+"/")
		if !ok || path == "" || strings.HasPrefix(rest, "../") {
			continue // outside this mount, or outside the daemon's cgroup namespace
		}
		fd, err = unix.Open(m.Mountpoint+"/"+rest, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && st.Dev == unix.Mkdev(uint32(m.Major), uint32(m.Minor)) {
			return fd, nil
		}
		unix.Close(fd) // something else is mounted there by now
		err = unix.ENOENT
	}
	return -1, err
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
	fd, err = unix.Openat(dir, "cgroup.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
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
