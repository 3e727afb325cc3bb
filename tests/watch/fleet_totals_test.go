package watch_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// described returns what the status of the whole node says of the container's tmpfs.
func (c container) described() control.Tmpfs {
	own, err := control.GetStatus(c.shm())
	c.e.Must(err)
	all, err := control.GetStatus(control.Everywhere)
	c.e.Must(err)
	for _, one := range all.Watched {
		if one.Tmpfs == own.Watched[0].Tmpfs {
			return one
		}
	}
	c.e.Fatalf("%s is not among %+v", c.name, all.Watched)
	return control.Tmpfs{}
}

// twins starts two containers of the same name.
func twins(e *Env) (a, b container) {
	a, b = startContainer(e, "web-0", ownShm), startContainer(e, "web-0", ownShm)
	e.Await("both are watched", func() bool { return len(watched(e)) == 3 })
	return a, b
}

// leakSegment is leak for a SysV segment, whose name it returns.
func (c container) leakSegment(size int) string {
	a := c.enter()
	name := Segment(a.Do("shmget", 0, size, unix.IPC_CREAT|0o600))
	c.e.Await(name+" is tracked", func() bool {
		segments, err := control.Segments(c.shm())
		c.e.Must(err)
		return len(segments) > 0
	})
	a.Kill()
	return name
}

func TestFleetTotalsOfEachTmpfs(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		a, b := twins(e)
		a.leak("one")
		a.leak("two")
		b.leak("one")
		b.leakSegment(8192)
		ofA := control.Totals{CollectedFiles: control.Usage{Count: 2, Bytes: 8192}}
		ofB := control.Totals{CollectedFiles: control.Usage{Count: 1, Bytes: 4096}, CollectedSegments: control.Usage{Count: 1, Bytes: 8192}}
		e.Await("each has its own", func() bool { return a.described().Totals == ofA && b.described().Totals == ofB })
		e.KillWorker()
		e.Equal("after a handover", []control.Totals{a.described().Totals, b.described().Totals}, []control.Totals{ofA, ofB})
	})
}

func TestFleetForgivenUnlinkHasItsPlace(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		a := e.Shimmed(0)
		a.Make("name", 4096)
		a.Do("shm_unlink", "name")
		a.Do("shm_unlink", "name")
		e.Equal("forgiven on its tmpfs", e.Status().Totals.Forgiven, 1)
		e.Contains(e.Run(Shmgc, "events", "--where", "host"), "forgive")
	})
}
