package core_test

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// requests returns how many of each request one call of work causes. Rounding
// drops those that come from a cache expiring now and then.
func requests(e *Env, work func(i int)) map[string]int {
	rounds := Fewer(200)
	work(-1)
	before := e.Status().Requests
	for i := range rounds {
		work(i)
	}
	each := map[string]int{}
	for name, n := range e.Status().Requests {
		if n := (int(n-before[name]) + rounds/4) / rounds; n > 0 && name != "FORGET" && name != "RELEASE" { // nobody waits for those
			each[name] = n
		}
	}
	return each
}

func TestRoundTrips(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		a := e.Shimmed(0)
		life := requests(e, func(i int) {
			name := fmt.Sprint("life", i)
			a.Do("munmap", a.Make(name, 4096), 4096)
			a.Do("shm_unlink", name)
		})
		// Older kernels ask for the directory's mode again after each change to it.
		if life["GETATTR"] <= 2 || !e.Status().Passthrough {
			delete(life, "GETATTR")
		}
		if !e.Status().Passthrough {
			delete(life, "READ")
			delete(life, "WRITE")
		}
		want := map[string]int{"LOOKUP": 1, "CREATE": 1, "GETXATTR": 1, "SETATTR": 1, "UNLINK": 1}
		e.Equal("the life of a segment", life, want)

		a.Make("file", 4096)
		e.Equal("open and close", requests(e, func(int) { a.Do("close", a.Do("shm_open", "file", unix.O_RDWR)) }), map[string]int{"OPEN": 1})
		var id int
		e.Equal("shmget", requests(e, func(int) { id = a.Do("shmget", 5, 4096, createSegment) }), map[string]int{"GETXATTR": 2})
		e.Equal("shmat", requests(e, func(int) { a.Do("shmdt", a.Do("shmat", id)) }), map[string]int{"GETXATTR": 1})
		e.Equal("starting a program", requests(e, func(int) { e.Shimmed(0).Exit() }), map[string]int{})
	})
}
