package proc

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Cgroups are the paths of a process's cgroups, empty where it has none.
type Cgroups struct {
	Unified string // v2
	Memory  string // the v1 memory hierarchy
	Freezer string // v1: where container runtimes and Slurm keep track of processes
	Systemd string // v1: where systemd does
}

// The v1 hierarchies that matter, as /proc/PID/cgroup and their mount options name them.
const (
	memoryV1  = "memory"
	freezerV1 = "freezer"
	systemdV1 = "name=systemd"
)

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
		controllers, path, _ := strings.Cut(rest, ":")
		if !strings.HasPrefix(path, "/") {
			continue
		}
		for controller := range strings.SplitSeq(controllers, ",") {
			switch {
			case controllers == "":
				c.Unified = strings.Clone(path)
			case controller == memoryV1:
				c.Memory = strings.Clone(path)
			case controller == freezerV1:
				c.Freezer = strings.Clone(path)
			case controller == systemdV1:
				c.Systemd = strings.Clone(path)
			}
		}
	}
	return c
}

// Hierarchy is where a cgroup hierarchy is mounted. It is empty if nowhere.
type Hierarchy []*mountinfo.Info

var cgroupMounts = mountinfo.FSTypeFilter("cgroup", "cgroup2")

// Hierarchies finds the mounts of cgroup v2, and of v1's memory controller.
func Hierarchies() (unified, memory Hierarchy) {
	mounts, _ := mountinfo.GetMounts(cgroupMounts)
	return Hierarchy(mounts).Of(""), Hierarchy(mounts).Of(memoryV1)
}

// EveryHierarchy finds the mounts of all hierarchies: this process's, and then those
// of pid 1, since a container is shown only its own part of each.
func EveryHierarchy() Hierarchy {
	mounts, _ := mountinfo.GetMounts(cgroupMounts)
	table, err := os.Open(Path(1, "mountinfo"))
	if err != nil {
		return mounts
	}
	defer table.Close()
	first, _ := mountinfo.GetMountsFromReader(table, cgroupMounts)
	for _, m := range first {
		m.Mountpoint = Path(1, "root") + m.Mountpoint
	}
	return append(mounts, first...)
}

// Of returns the mounts that have a v1 controller, or for "" those of v2.
func (h Hierarchy) Of(controller string) (some Hierarchy) {
	for _, m := range h {
		isV2 := m.FSType == "cgroup2"
		if isV2 && controller == "" || !isV2 && slices.Contains(strings.Split(m.VFSOptions, ","), controller) {
			some = append(some, m)
		}
	}
	return some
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
