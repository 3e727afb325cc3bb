package holders

import (
	"os"
	"testing"

	"shmgc/internal/linux/proc"
)

// countingRequest counts how often /proc is read for it.
type countingRequest struct {
	request
	asides *int
}

func (r countingRequest) Aside(fn func()) bool {
	*r.asides++
	return r.request.Aside(fn)
}

func TestDescentIsReadOnceForManyUnlinks(t *testing.T) {
	table, _ := newTable(t, 10)
	parent := table.Caller(proc.Thread{ID: os.Getpid()})
	sibling := table.Caller(proc.Thread{ID: sleeper(t).Process.Pid})
	r := countingRequest{request{table, sleeper(t).Process.Pid}, new(int)}
	const unlinks = 1000
	for range unlinks {
		_, toParent := table.BelongsTo(r, []*Holder{parent})
		caller, toSibling := table.BelongsTo(r, []*Holder{sibling})
		if !toParent || toSibling || caller.PID != r.tid {
			t.Fatalf("%+v belongs to its parent: %v, and to its sibling: %v", caller, toParent, toSibling)
		}
	}
	if *r.asides == 0 || *r.asides > unlinks/10 {
		t.Errorf("/proc was read %d times", *r.asides)
	}
}

func TestCommandLineOfADescendantIsNotRead(t *testing.T) {
	table, _ := newTable(t, 10)
	parent := table.Caller(proc.Thread{ID: os.Getpid()})
	caller, belongs := table.BelongsTo(request{table, sleeper(t).Process.Pid}, []*Holder{parent})
	if !belongs || caller.life.descent.isTracker != nil {
		t.Errorf("it belongs to its parent: %v, with the descent %+v", belongs, caller.life.descent)
	}
}
