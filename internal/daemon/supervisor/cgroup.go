package supervisor

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// leaveCgroup moves a new worker to the cgroups of pid 1. A container's runtime kills all
// that is left in the container's, and would race with a worker that starts a stand-in.
func leaveCgroup(worker int) (err error) {
	namespace, err := os.Open(proc.Path(1, "ns/cgroup"))
	if err != nil {
		return err
	}
	defer namespace.Close()
	mounts.OnThrowawayThread(func() {
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWCGROUP) // which the paths are relative to
		if err == nil {
			err = moveToCgroupsOf(1, worker)
		}
	})
	return err
}

func moveToCgroupsOf(pid, worker int) error {
	memberships, err := os.ReadFile(proc.Path(pid, "cgroup"))
	if err != nil {
		return err
	}
	table, err := os.Open(proc.Path(pid, "mountinfo"))
	if err != nil {
		return err
	}
	defer table.Close()
	hierarchies, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	for line := range strings.Lines(string(memberships)) { // like "4:cpu,cpuacct:/init.scope"
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, cgroup, _ := strings.Cut(line, ":")
		controller, _, _ := strings.Cut(controllers, ",")
		i := slices.IndexFunc(hierarchies, func(m *mountinfo.Info) bool {
			hasController := slices.Contains(strings.Split(m.VFSOptions, ","), controller)
			return m.Root == "/" && (hasController || controller == "" && m.FSType == "cgroup2")
		})
		if i >= 0 {
			members := proc.Path(pid, path.Join("root", hierarchies[i].Mountpoint, cgroup, "cgroup.procs"))
			err = errors.Join(err, os.WriteFile(members, []byte(strconv.Itoa(worker)), 0))
		}
	}
	return err
}
