package core_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// An open either finds nothing, or gets a file that then stays.
func TestOpenRacingTheCollectorLosesNothing(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=0")
		won, lost := 0, 0
		// The delay follows the collector, so that both outcomes stay likely.
		delay := 300 * time.Microsecond
		for round := 0; round < Fewer(150) || won == 0 || lost == 0; round++ {
			maker, opener := e.Actor(), e.Actor()
			maker.Make("contested", 4096)
			if delay < 0 {
				opener.Say("open", Path("contested"), unix.O_RDWR)
			}
			e.Must(maker.Cmd.Process.Kill())
			if delay >= 0 {
				for start, d := time.Now(), rand.N(delay+1); time.Since(start) < d; {
				}
				opener.Say("open", Path("contested"), unix.O_RDWR)
			}
			fd, errno := opener.Answer()
			_ = maker.Cmd.Wait()
			switch errno {
			case unix.ENOENT:
				lost, delay = lost+1, delay*3/4-20*time.Microsecond
			case 0:
				won, delay = won+1, max(delay, 0)*5/4+20*time.Microsecond
				opener.Do("close", fd)
				e.Leak("canary")
				e.Collected("canary")
				e.Equal("contents", opener.Do("peek", opener.Attach("contested")), maker.PID)
			default:
				e.Fatalf("open: %v", errno)
			}
			opener.Kill()
			e.Collected("contested")
		}
		e.Logf("the open won %d times and lost %d", won, lost)
	}, Job)
}

// A name that the kernel still has cached must not make O_CREAT fail.
func TestCreateRightAfterACollection(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=0")
		for range Fewer(100) {
			a := login(e)
			a.Do("write", a.Do("open", Path("reused"), Create, 0o600), 1)
			a.Kill()
		}
		e.Empty()
	}, Job)
}
