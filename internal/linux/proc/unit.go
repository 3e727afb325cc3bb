package proc

import (
	"bytes"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A process's unit is the one cgroup that stands for its job, container or
// service. It is named by its path in cgroup v2, or as "freezer:/path" in v1.

// RootUnit is the unit of a process that nobody has put in a cgroup.
const RootUnit = "/"

// slurmJob matches the cgroup of a Slurm job, at the start of a path in it. In v2 that
// is job_N, or since Slurm 26.05 the job's unique id, directly in slurmstepd's scope.
// In v1 it is uid_U/job_N.
var slurmJob = regexp.MustCompile(`^(.*?(?:slurmstepd\.scope/(?:job_\d+|s[0-9A-Z]{13})|/uid_\d+/job_\d+))(?:/|$)`)

// IsSlurmJob reports whether a unit is a Slurm job.
func IsSlurmJob(unit string) bool { return slurmJob.MatchString(unit) }

// IsV1 reports whether a unit is in a v1 hierarchy.
func IsV1(unit string) bool { return unit != "" && unit[0] != '/' }

var ownCgroups = sync.OnceValue(func() Cgroups {
	own, _ := ReadCgroups(os.Getpid())
	return own
})

// Unit returns the unit of a process that is in these cgroups, or "" if it is in none.
func (c Cgroups) Unit() string { return c.unitBeside(ownCgroups()) }

// unitBeside is Unit for a daemon that is in own.
//
// A hybrid node has both versions. There systemd puts its services in v2, while
// Slurm and some container runtimes use only v1, and leave their processes in the
// v2 cgroup of their own service. They all use the freezer, which systemd does not.
func (c Cgroups) unitBeside(own Cgroups) string {
	for _, unit := range []string{c.Unified, freezerV1 + ":" + c.Freezer, memoryV1 + ":" + c.Memory} {
		if !strings.Contains(unit, "/job_") && !strings.Contains(unit, "slurmstepd") {
			continue // spares most requests the pattern
		}
		if match := slurmJob.FindStringSubmatch(unit); match != nil {
			return match[1]
		}
	}
	// A v1 cgroup that has the daemon in it will not end.
	switch {
	case c.Freezer != "" && !isAtOrBelow(own.Freezer, c.Freezer) && !isAtOrBelow(c.Unified, c.Freezer):
		return freezerV1 + ":" + c.Freezer
	case len(c.Unified) > 1:
		return c.Unified
	case len(c.Systemd) > 1:
		return systemdV1 + ":" + c.Systemd
	case c == Cgroups{}:
		return ""
	}
	return RootUnit
}

// UnitOf returns the unit of a process that is not blocked in a request. It may wait; see ReadStat.
//
// From the start of its exit a process shows in the root of every v1 hierarchy. Its
// parent then stands in for it if the two agree in v2, and the result is a guess.
func UnitOf(pid int) (unit string, isGuess bool, err error) {
	c, isGuess, err := cgroupsBeforeExit(pid)
	return c.Unit(), isGuess, err
}

func cgroupsBeforeExit(pid int) (c Cgroups, isGuess bool, err error) {
	c, err = ReadCgroups(pid)
	if err != nil || c.Freezer != "/" && c.Systemd != "/" {
		return c, false, err
	}
	stat, err := ReadStat(pid)
	if err != nil || !stat.Exiting {
		return c, false, err
	}
	if parents, _, err := cgroupsBeforeExit(stat.Parent); err == nil && parents.Unified == c.Unified {
		return parents, true, nil
	}
	return c, true, nil
}

// isAtOrBelow reports whether path is dir, or leads through it.
func isAtOrBelow(path, dir string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir+"/")
}

func splitUnit(unit string) (controller, path string) {
	if !IsV1(unit) {
		return "", unit
	}
	controller, path, _ = strings.Cut(unit, ":")
	return controller, path
}

// OpenUnit returns an id for a unit, and a descriptor for Emptied. In v2 that signals
// POLLPRI when the answer may have changed. The root never empties: its fd is -1.
func (h Hierarchy) OpenUnit(unit string) (id uint64, fd int, err error) {
	controller, path := splitUnit(unit)
	dir, err := h.Of(controller).Open(path)
	if errors.Is(err, ErrCgroupHidden) && unit == RootUnit {
		return 1, -1, nil // the id that v2's root has wherever it is mounted
	}
	if err != nil {
		return 0, -1, err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil {
		return 0, -1, err
	}
	file := "cgroup.events"
	if IsV1(unit) {
		file = "notify_on_release" // any short file will do
	}
	fd, err = openUnhidden(dir, file, unix.O_RDONLY)
	if errors.Is(err, unix.ENOENT) && unit == RootUnit {
		return st.Ino, -1, nil
	}
	// Each hierarchy counts its inodes from 1.
	hierarchy := slices.Index([]string{"", freezerV1, memoryV1, systemdV1}, controller)
	return uint64(hierarchy)<<60 | st.Ino, fd, err
}

// Emptied reports whether the unit of a descriptor from OpenUnit has no process
// left. v1 cannot tell that of a whole subtree at one instant, except that only an
// empty cgroup can be removed. So there a unit lasts until it is.
func Emptied(fd int) bool {
	var buf [128]byte
	n, err := unix.Pread(fd, buf[:], 0)
	return errors.Is(err, unix.ENODEV) || err == nil && bytes.Contains(buf[:n], []byte("populated 0"))
}

// EndsBetweenSteps reports whether a unit is a Slurm job that has steps, but
// neither of the two that last as long as the job: extern and batch.
func (h Hierarchy) EndsBetweenSteps(unit string) bool {
	if !IsSlurmJob(unit) {
		return false
	}
	controller, path := splitUnit(unit)
	fd, err := h.Of(controller).Open(path)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // or else it has been removed
	hasSteps := slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "step_") })
	return hasSteps && !slices.Contains(names, "step_extern") && !slices.Contains(names, "step_batch")
}

// What can be wrong with holders=cgroup. Each is a cause and a way out, as two sentences.
const (
	HiddenCgroupsWarning = "with holders=cgroup, the files of processes whose cgroup the daemon cannot see are kept for good. " +
		"Mount all of /sys/fs/cgroup, and give a container the host's pid and cgroup namespaces"
	RootCgroupWarning = "with holders=cgroup, the files of processes in the root cgroup are kept for good, since that never empties. " +
		"Run each job or container in a cgroup of its own, or use holders=family"
)

// UnitWarning judges by pid 1 whether holders=cgroup will work here, and returns "" if so.
func UnitWarning() string {
	first, _ := ReadCgroups(1) // or else its unit is hidden
	unit := first.Unit()
	_, fd, err := EveryHierarchy().OpenUnit(unit)
	if fd >= 0 {
		unix.Close(fd)
	}
	switch {
	case err != nil:
		return HiddenCgroupsWarning
	case unit == RootUnit:
		return RootCgroupWarning
	}
	return ""
}
