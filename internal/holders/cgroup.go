package holders

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// emptied reports whether h is a watched cgroup that has no process left.
func (h *Holder) emptied() bool { return h.watched() && proc.Emptied(h.life.fd) }

// joinCgroup records which cgroup a process is in, and reports whether that worked.
func (t *Table) joinCgroup(h *Holder, path string) bool {
	cgroup := t.cgroups[path]
	// The kernel holds back a cgroup's event for some milliseconds, in which it
	// may have been removed and its name used again.
	if cgroup.emptied() {
		t.died(cgroup)
	}
	if !cgroup.Alive() {
		cgroup, _ = t.openCgroup(path, h.UID) // the result says enough
	}
	if h.Alive() {
		h.life.cgroup = cgroup
	}
	return cgroup != nil
}

// openCgroup returns the holder of the cgroup that has this path now.
func (t *Table) openCgroup(path string, payer uint32) (*Holder, error) {
	id, fd, err := t.hierarchy.OpenEvents(path)
	if errors.Is(err, proc.ErrCgroupHidden) && state.Now() >= t.hierarchyExpires {
		t.hierarchy, _ = proc.Hierarchies()
		t.hierarchyExpires = state.Now() + 100*time.Millisecond
		id, fd, err = t.hierarchy.OpenEvents(path)
	}
	if err != nil {
		return nil, err
	}
	h := &Holder{key: cgroupBit | id, UID: payer, Comm: "cgroup", Cgroup: path}
	if fd < 0 {
		h = t.enter(h) // the root, which never empties
	} else {
		h = t.watch(h, fd, unix.EPOLLPRI, payer)
	}
	if h == nil {
		return nil, unix.EMFILE
	}
	t.cgroups[h.Cgroup] = h
	return h, nil
}
