package watch

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"shmgc/internal/base/text"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// view is what the processes of one mount namespace have as their /dev/shm.
type view struct {
	witness int // a process in it. Once that has left, the namespace's number may be another's
	ipc     uint64
	since   time.Duration // when it was first seen
	read    time.Duration // when its mount table was
	active  time.Duration // when a process of it was last new
	mount   mounts.Tmpfs  // zero if /dev/shm is not the root of a tmpfs
	site    *site         // nil if that is not watched
}

// optOut, in the environment of a container's process, has its tmpfs left alone.
const optOut = "SHMGC_WATCH=off"

// viewOf returns the view of a process, and makes a candidate of its /dev/shm if that is new.
func (e *Engine) viewOf(pid int, round time.Duration) *view {
	d := &e.discovery
	e.config.State.Step()
	namespace := proc.Namespace(pid, "mnt")
	if namespace == "" {
		return nil
	}
	v := d.views[namespace]
	if v == nil || v.witness != pid && proc.Namespace(v.witness, "mnt") != namespace {
		v = &view{witness: pid, since: round}
		d.views[namespace] = v
	}
	isNewcomer := d.processes[pid] == nil || round-d.processes[pid].since < youth || d.lastSweep == v.since
	if isNewcomer {
		v.active = round
	}
	settled := round-v.since > youth && round-v.read < pollEvery/2 || v.site != nil && !v.site.isEnded() && !isNewcomer && !d.doubted[v.site]
	if v.read != round && !settled {
		v.read = round
		e.readView(v, pid)
	}
	if c := d.found[v.mount.Device]; c != nil {
		c.views, c.newcomers = append(c.views, v), append(c.newcomers, pid)
	} else if isNewcomer && v.site != nil {
		e.readEnvironment(v.site, pid)
	}
	return v
}

// hostName is the name of the site that the first process has.
const hostName = "host"

func (e *Engine) readView(v *view, pid int) {
	table, err := mounts.TmpfsTable(pid)
	if err != nil {
		return
	}
	v.ipc = proc.NamespaceInode(pid, "ipc")
	i := slices.IndexFunc(table, func(m mounts.Tmpfs) bool { return m.Dir == shm && m.IsRoot && !m.Covered })
	if i < 0 {
		v.mount, v.site = mounts.Tmpfs{}, nil
		return
	}
	if table[i] == v.mount && v.site != nil && !v.site.isEnded() && !e.discovery.doubted[v.site] {
		return
	}
	v.mount, v.site = table[i], nil
	if !isOnlyShm(v.mount.Device, table) || e.discovery.found[v.mount.Device] != nil {
		return
	}
	m, filesystem, err := open(pid, shm, v.mount.Device)
	if err != nil {
		return // it has ended, or is looked at again
	}
	if known := e.byFilesystem[filesystem]; known != nil {
		m.Close()
		v.site = known
		_ = e.config.Announcer.Watch(filesystem) // as it was before any handover
		return
	}
	// A container's first process is in its cgroup before it has its own /dev/shm.
	member := pid
	if isHosts(v.mount.Device) {
		member = 1
	}
	groups, _ := proc.ReadCgroups(member)
	cgroup := cmp.Or(strings.TrimPrefix(groups.Unified, "/"), strings.TrimPrefix(groups.Memory, "/"))
	if _, refused := e.discovery.refused[filesystem]; refused || !e.config.Selects(cgroup) {
		m.Close()
		return
	}
	device := v.mount.Device
	e.discovery.found[device] = &candidate{mount: m, filesystem: filesystem, device: device, name: nameOf(pid, cgroup, device)}
}

// isHosts reports whether the first process has the tmpfs on device as its /dev/shm.
func isHosts(device uint64) bool {
	return slices.ContainsFunc(hostMounts(device), func(m hostMount) bool { return m.pid == 1 && m.dir == shm })
}

// nameOf names a site until a process of it tells its host name.
func nameOf(pid int, cgroup string, device uint64) string {
	if isHosts(device) {
		return hostName
	}
	if cgroup == "" {
		return fmt.Sprint("pid ", pid)
	}
	return fmt.Sprintf("pid %d in %s", pid, shorten(path.Base(cgroup)))
}

func shorten(name string) string { return text.Valid(name[:min(len(name), 80)]) }

// readEnvironment takes in what a container says of itself. Docker sets HOSTNAME
// to its id, and Kubernetes to the name of its pod.
func (e *Engine) readEnvironment(s *site, pid int) {
	if s.optedOut || s.name == hostName {
		return
	}
	e.config.State.Step()
	variables, err := proc.Environment(pid)
	if errors.Is(err, proc.ErrStuck) { // it may have opted out
		s.optOut()
	}
	for _, variable := range variables {
		name, isName := strings.CutPrefix(variable, "HOSTNAME=")
		switch {
		case variable == optOut:
			s.optOut()
		case isName && name != "" && name != hostName && strings.HasPrefix(s.name, "pid "):
			s.name = shorten(name)
			s.save()
		}
	}
}

// isOnlyShm reports whether a tmpfs serves no other purpose, in a process's mount
// table or on the host. Anybody with a user namespace can bind /run or /tmp as /dev/shm.
func isOnlyShm(device uint64, table []mounts.Tmpfs) bool {
	forSharedMemory := func(dir string) bool {
		return path.Base(dir) == "shm" || strings.Contains(dir, "/kubernetes.io~empty-dir/")
	}
	return !slices.ContainsFunc(table, func(m mounts.Tmpfs) bool { return m.Device == device && m.IsRoot && !forSharedMemory(m.Dir) }) &&
		!slices.ContainsFunc(hostMounts(device), func(m hostMount) bool { return !forSharedMemory(m.dir) })
}

type hostMount struct {
	pid int
	dir string
}

// hostMounts returns where the first process, or the daemon, has the root of a tmpfs.
func hostMounts(device uint64) (found []hostMount) {
	for _, pid := range []int{1, 0} {
		table, _ := mounts.TmpfsTable(pid) // or else there is none
		for _, m := range table {
			if m.Device == device && m.IsRoot {
				found = append(found, hostMount{pid, m.Dir})
			}
		}
	}
	return found
}
