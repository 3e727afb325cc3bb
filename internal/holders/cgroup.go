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

// joinCgroup records that a process belongs to the cgroup that proc.Cgroups.Unit
// names, and reports whether that worked.
func (t *Table) joinCgroup(h *Holder, unit string) bool {
	cgroup := t.cgroups[unit]
	// The kernel holds back a cgroup's event for some milliseconds, in which it
	// may have been removed and its name used again.
	if cgroup.emptied() {
		t.died(cgroup)
	}
	if !cgroup.Alive() {
		var err error
		cgroup, err = t.openCgroup(unit, h.UID)
		t.warnOfCgroup(unit, err)
	}
	if h.Alive() {
		h.life.cgroup = cgroup
	}
	return cgroup != nil
}

// foundUnit is the result of proc.UnitOf. The name is empty if that failed.
type foundUnit struct {
	name    string
	isGuess bool
}

// findUnit fails only if the process has died, and then closes its pidfd.
func findUnit(p proc.Process) (foundUnit, error) {
	unit, err := proc.Promptly(p.PID, func() (unit foundUnit, err error) {
		unit.name, unit.isGuess, err = proc.UnitOf(p.PID)
		return unit, err
	}, nil)
	if err == nil {
		return unit, nil
	}
	if proc.Exited(p.FD) {
		unix.Close(p.FD)
		return foundUnit{}, unix.ESRCH
	}
	return foundUnit{}, nil
}

// warnOfCgroup says so if a cgroup will keep files for too long, or not long
// enough. err is from opening it.
func (t *Table) warnOfCgroup(unit string, err error) {
	switch {
	case errors.Is(err, proc.ErrCgroupHidden):
		t.Warn(proc.HiddenCgroupsWarning)
	case err != nil:
	case unit == proc.RootUnit:
		t.Warn(proc.RootCgroupWarning)
	case t.hierarchy.EndsBetweenSteps(unit):
		t.Warn("with holders=cgroup, what a step of a Slurm job leaves is collected before the next, since the job has " +
			"no process on this node in between. Set PrologFlags=Contain in slurm.conf")
	}
}

// openCgroup returns the holder of the cgroup that has this name now.
func (t *Table) openCgroup(unit string, payer uint32) (*Holder, error) {
	id, fd, err := t.hierarchy.OpenUnit(unit)
	if errors.Is(err, proc.ErrCgroupHidden) && state.Now() >= t.hierarchyExpires {
		t.hierarchy = proc.EveryHierarchy()
		t.hierarchyExpires = state.Now() + 100*time.Millisecond
		id, fd, err = t.hierarchy.OpenUnit(unit)
	}
	if err != nil {
		return nil, err
	}
	h := &Holder{key: cgroupBit | id, UID: payer, Comm: "cgroup", Cgroup: unit}
	wasWatched := t.byKey[h.key].watched()
	if fd < 0 {
		h = t.enter(h) // the root, which never empties
	} else {
		h = t.watch(h, fd, unix.EPOLLPRI, payer)
	}
	if h == nil {
		return nil, unix.EMFILE
	}
	t.cgroups[h.Cgroup] = h
	if proc.IsV1(unit) && !wasWatched {
		t.poll(h)
	}
	return h, nil
}

// pollTime is how often a v1 cgroup is looked at, since nothing announces its end.
const pollTime = 500 * time.Millisecond

func (t *Table) poll(cgroup *Holder) {
	time.AfterFunc(pollTime, func() {
		t.State.Do(func() {
			t.Reap() // how its last process ended counts
			if cgroup.emptied() {
				t.died(cgroup)
			} else if cgroup.Alive() {
				t.poll(cgroup)
			}
		})
	})
}

// reapV1 is Reap for the v1 cgroups.
func (t *Table) reapV1() {
	for unit, cgroup := range t.cgroups {
		if proc.IsV1(unit) && cgroup.emptied() {
			t.died(cgroup)
		}
	}
}

// inheritedCgroup returns the cgroup of a process that died before anybody looked,
// or nil. That is its parent's where it will not have moved: a process is put in
// another cgroup for the sake of a program that it execs, and none leaves a Slurm job.
func inheritedCgroup(parent Sighting, execed bool) *Holder {
	for _, other := range parent.withCompany() {
		if other != nil && other.IsCgroup() && (!execed || proc.IsSlurmJob(other.Cgroup)) {
			return other
		}
	}
	return nil
}
