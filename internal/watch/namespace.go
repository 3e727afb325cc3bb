package watch

import (
	"errors"
	"iter"
	"maps"
	"path"
	"regexp"
	"strings"
	"time"

	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// The mount tables of all namespaces together say of a tmpfs whether it is still
// there, how to reach it, and what else it is used for. Each is read from the
// namespace's own root, since that of a process leaves out what is beyond its chroot.
//
// The kernel gives the number of a namespace, and the device of a tmpfs, to the next
// one as soon as they are free. So a table is read again before it is held against a tmpfs.

// namespace is a mount namespace that a process is in, or that a bind mount keeps.
type namespace struct {
	mounts.Namespace
	table     mounts.Table
	since     time.Duration    // when it was first seen
	read      time.Duration    // the round in which its table was
	confirmed time.Duration    // the last round in which it was known to be the same
	failure   error            // why its table could not be read the last time
	views     map[string]*view // by directory
}

func (d *discovery) namespace(inode uint64) *namespace {
	if d.namespaces[inode] == nil {
		d.namespaces[inode] = &namespace{Namespace: mounts.Namespace{Inode: inode}, views: map[string]*view{}}
	}
	return d.namespaces[inode]
}

// enter returns the namespace that a process is in, with a recent table.
func (d *discovery) enter(inode uint64, pid int) *namespace {
	n := d.namespace(inode)
	if n.confirmed != d.round && !n.confirm() { // so it may be another
		n.PID, n.since, n.read = pid, d.round, 0
		for _, v := range n.views {
			v.mount = mounts.Tmpfs{}
		}
	}
	n.confirmed = d.round
	if d.round-n.since < youth || d.round-n.read >= pollEvery/2 {
		d.refresh(n)
	}
	return n
}

// confirm sets PID to a process that was in the namespace and still is, or returns false.
func (n *namespace) confirm() bool {
	isIn := func(pid int) bool {
		place, _ := proc.PlaceOf(pid)
		return place.Namespace == n.Inode
	}
	if isIn(n.PID) {
		return true
	}
	for pid := range n.processes() {
		if isIn(pid) {
			n.PID = pid
			return true
		}
	}
	return false
}

// refresh reads the table of a namespace, once in a round.
func (d *discovery) refresh(n *namespace) {
	if n.read == d.round {
		return
	}
	isAbsent := func(err error) bool { return proc.Vanished(err) || errors.Is(err, mounts.ErrElsewhere) }
	table, err := n.Table()
	if isAbsent(err) && n.confirm() {
		table, err = n.Table()
	}
	n.failure = nil
	switch {
	case err == nil:
		n.table, n.read = table, d.round
		d.reread[n] = true
	case isAbsent(err):
		n.table, n.read, n.confirmed = mounts.Table{}, 0, 0
	default:
		n.failure = err
		d.isUnsure = d.isUnsure || n.read == 0 && errors.Is(err, proc.ErrStuck)
	}
}

func (n *namespace) processes() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, v := range n.views {
			for pid := range v.members {
				if !yield(pid) {
					return
				}
			}
		}
	}
}

// host returns the namespace of the first process, or an empty one if that is hidden.
func (d *discovery) host() *namespace {
	if first := d.processes[1]; first != nil && first.view != nil {
		return first.view.namespace
	}
	return &namespace{read: d.round}
}

// isHosts reports whether the tmpfs on device is the host's own /dev/shm.
func (d *discovery) isHosts(device uint64) bool { return d.host().table.At(shm).Device == device }

// mountsOf yields the known mounts of the tmpfs on device, the host's first.
func (d *discovery) mountsOf(device uint64) iter.Seq2[*namespace, mounts.Tmpfs] {
	return func(yield func(*namespace, mounts.Tmpfs) bool) {
		yieldAll := func(n *namespace) bool {
			for _, m := range n.table.Tmpfs {
				if m.Device == device && !yield(n, m) {
					return false
				}
			}
			return true
		}
		host := d.host()
		if !yieldAll(host) {
			return
		}
		for _, n := range d.namespaces {
			if n != host && !yieldAll(n) {
				return
			}
		}
	}
}

// refreshMountsOf reads the tables that have a device, and the host's, where a runtime mounts with no new process.
func (d *discovery) refreshMountsOf(device uint64) {
	d.refresh(d.host())
	for n := range d.mountsOf(device) {
		d.refresh(n)
	}
}

// forSharedMemory reports whether a mount at dir is a /dev/shm, is in one, or is where a runtime keeps one.
func forSharedMemory(dir string) bool {
	return strings.Contains(dir+"/", shm+"/") || strings.HasSuffix(dir, "/run/shm") || isRuntimes(dir)
}

// isRuntimes reports whether dir is where a runtime keeps a tmpfs that may be a container's /dev/shm.
func isRuntimes(dir string) bool {
	return strings.Contains(dir, "/kubernetes.io~empty-dir/") || path.Base(dir) == "shm" && containerID.MatchString(dir)
}

var containerID = regexp.MustCompile(`[0-9a-f]{32}`)

// otherPurposes yields the device and directory of each tmpfs that is mounted for something else.
func (n *namespace) otherPurposes() iter.Seq2[uint64, string] {
	return func(yield func(uint64, string) bool) {
		for _, m := range n.table.Tmpfs {
			if !forSharedMemory(m.Dir) && !yield(m.Device, m.Dir) {
				return
			}
		}
	}
}

// otherPurpose returns where else the tmpfs on device is mounted, or "". Anybody with a user
// namespace can bind /run or /tmp as /dev/shm. What others do with the host's own does not count.
func (d *discovery) otherPurpose(device uint64) string {
	d.refreshMountsOf(device)
	host, isHosts := d.host(), d.isHosts(device)
	for n, m := range d.mountsOf(device) {
		if !forSharedMemory(m.Dir) && (!isHosts || n == host && m.IsRoot) {
			return m.Dir
		}
	}
	return ""
}

// mountedAsShm returns the devices that some namespace shows whole, for shared memory.
func (d *discovery) mountedAsShm() map[uint64]bool {
	devices := map[uint64]bool{}
	for _, n := range d.namespaces {
		for _, m := range n.table.Tmpfs {
			if m.IsRoot && !m.Covered && forSharedMemory(m.Dir) {
				devices[m.Device] = true
			}
		}
	}
	return devices
}

// pruneNamespaces keeps those that have a process, and those that are bound in one of these.
// Between two steps of a Slurm job only such a bind mount holds its namespace.
func (d *discovery) pruneNamespaces() {
	var inhabited []*namespace
	for _, n := range d.namespaces {
		maps.DeleteFunc(n.views, func(_ string, v *view) bool { return len(v.members) == 0 })
		n.BindPID = 0
		for pid := range n.processes() {
			if d.processes[n.PID] == nil {
				n.PID = pid
			}
			inhabited = append(inhabited, n)
			break
		}
	}
	for _, outer := range inhabited {
		for inode, bind := range outer.table.Namespaces {
			n := d.namespace(inode)
			n.Bind, n.BindPID = bind, outer.PID
			if n.read == 0 || d.round-n.read > sweepEvery {
				d.refresh(n)
			}
		}
	}
	maps.DeleteFunc(d.namespaces, func(_ uint64, n *namespace) bool { return len(n.views) == 0 && n.BindPID == 0 })
}
