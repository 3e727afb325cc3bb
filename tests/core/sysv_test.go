package core_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

const (
	createSegment    = unix.IPC_CREAT | 0o600
	exclusiveSegment = createSegment | unix.IPC_EXCL
)

func TestSegmentWithoutRMIDIsCollected(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		llvm := e.Shimmed(0)
		id := llvm.Do("shmget", 0, 4096, createSegment)
		llvm.Do("shmdt", llvm.Do("shmat", id))
		e.Kept(Segment(id)) // its creator lives, though nobody is attached
		entry := e.Entry(Segment(id))
		e.Equal("ls", []any{entry.Kind, entry.Size, entry.State, entry.Holders[0].PID}, []any{"sysv", 4096, "held", llvm.PID})
		llvm.Exit()
		e.Collected(Segment(id))

		vnc := e.Shimmed(e.User())
		vnc.Do("shmget", 0, 8192, createSegment)
		vnc.Kill()
		e.Empty()
		e.Equal("status", e.Status().Totals.CollectedSegments, control.Usage{Count: 2, Bytes: 12288})
	}, Job)
}

func TestAttachedStrangerKeepsTheSegment(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		client, server := e.Shimmed(0), e.Unshimmed()
		id := client.Do("shmget", 0, 4096, createSegment)
		client.Do("poke", client.Do("raw_shmat", id), 9)
		address := server.Do("shmat", id)
		client.Kill()
		e.Kept(Segment(id))
		e.Equal("contents", server.Do("peek", address), 9)
		server.Do("shmdt", address)
		e.Collected(Segment(id))
	}, Passthrough, Job)
}

func TestUnshimmedSegmentIsLeftAlone(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		maker, user := e.Unshimmed(), e.Shimmed(0)
		id := maker.Do("shmget", 77, 4096, createSegment)
		maker.Kill()
		e.Equal("id", user.Do("shmget", 77, 4096, createSegment), id)
		user.Do("shmat", id)
		user.Kill()
		e.Kept(Segment(id))
		e.Shimmed(0).Fails(unix.EEXIST, "shmget", 77, 4096, exclusiveSegment)
	}, Passthrough, Job)
}

func TestShimmedAttacherHolds(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		maker, user := e.Shimmed(0), e.Shimmed(0)
		id := maker.Do("shmget", 0, 4096, createSegment)
		user.Do("shmdt", user.Do("shmat", id))
		maker.Kill()
		e.KillWorker()
		e.Kept(Segment(id))
		user.Kill()
		e.Empty()
	}, Passthrough, Job)
}

func TestShmatAfterRMID(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		first, second := e.Shimmed(0), e.Shimmed(0)
		id := first.Do("shmget", 0, 4096, createSegment)
		first.Do("poke", first.Do("shmat", id), 5)
		first.Do("rmid", id)
		e.Equal("contents", second.Do("peek", second.Do("shmat", id)), 5)
	}, Passthrough, Job)
}

func TestKilledAtAnyInstantLeaksNoSegment(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		// Kills that all miss the segment's short life would show nothing.
		for kills := 0; kills < 200 || e.Status().Totals.CollectedSegments.Count == 0; kills++ {
			a := e.Shimmed(0)
			a.Do("churn", 0)
			time.Sleep(rand.N(Slow(time.Millisecond)))
			a.Kill()
		}
		e.Empty()
	}, Passthrough, Job)
}

// The messages are sent by hand, to stop exactly between the call and its report.
func TestKilledBeforeTheReport(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		a := e.Actor()
		a.Do("getxattr", Shm, control.AttrShim+"1.g.0.1000.380")
		a.Do("raw_shmget", 0, 4096, createSegment)
		e.KillWorker()
		a.Kill()
		e.Empty()
	})
}

func TestKeyOfAnOrphanIsReclaimed(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		previous := e.Shimmed(0)
		previous.Do("shmget", 0x5432, 4096, exclusiveSegment)
		for range 10 {
			next := e.Shimmed(0)
			next.Fails(unix.EEXIST, "shmget", 0x5432, 4096, exclusiveSegment)
			previous.Kill()
			next.Do("shmat", next.Do("shmget", 0x5432, 4096, exclusiveSegment))
			previous = next
		}
		e.Equal("segments", len(e.Segments()), 1)
	}, Passthrough, Job)
}

func TestSameIDInTwoNamespaces(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		cmd := Command(0, "sh", "-c", "LD_PRELOAD="+Shim+" "+ActorProgram+"; exec sleep 1000")
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWIPC
		here, there := e.Shimmed(0), e.Start(cmd)
		id := here.Do("shmget", 0, 4096, createSegment)
		e.Equal("id in the other namespace", there.Do("shmget", 0, 4096, createSegment), id)
		e.Must(unix.Kill(there.PID, unix.SIGKILL))
		e.Await("it is collected there", func() bool { return len(e.Events(control.EventCollect)) == 1 })
		e.Equal("maker", e.Events(control.EventCollect)[0].Maker.PID, there.PID)
		e.Kept(Segment(id))
		for _, pid := range Daemons() {
			links := e.Sh(fmt.Sprintf("for f in /proc/%d/fd/* /proc/%[1]d/task/*/ns/ipc; do readlink $f || true; done", pid))
			if theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/ipc", cmd.Process.Pid)); strings.Contains(links, theirs) {
				e.Fatalf("the daemon keeps %s alive", theirs)
			}
		}
	}, Passthrough, Job)
}

func TestReusedIDIsAnotherSegment(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		old, plain := e.Shimmed(0), e.Unshimmed()
		id := old.Do("shmget", 0, 4096, createSegment)
		old.Do("rmid", id)
		e.Must(os.WriteFile("/proc/sys/kernel/shm_next_id", fmt.Append(nil, id), 0))
		e.Equal("id", plain.Do("shmget", 0, 4096, createSegment), id)
		old.Kill()
		e.Kept(Segment(id))
	}, Passthrough, Job)
}

func TestNobodyCanDoomAnothersSegment(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick)
		alice, bob := e.ActorOf(Alice), e.ActorOf(Bob)
		bob.Do("getxattr", Shm, control.AttrShim+"1.g.2a.1000.3b6")
		id := alice.Do("shmget", 0x2a, 4096, unix.IPC_CREAT|0o666)
		alice.Exit()
		bob.Try("getxattr", Shm, fmt.Sprintf("%s1.r.%x", control.AttrShim, id))
		bob.Try("getxattr", Shm, fmt.Sprintf("%s1.a.%x", control.AttrShim, id))
		bob.Kill()
		e.Kept(Segment(id))
		e.Fails(Command(Bob, Shmgc, "pin", Segment(id)), 1, "only root and its owner")
	})
}

func TestBadMessagesGetAnErrno(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		a := e.Actor()
		for message, want := range map[string]unix.Errno{
			"": unix.EINVAL, "1": unix.EINVAL, "1.g.1": unix.EINVAL, "1.r.zz": unix.EINVAL, "1.x": unix.EINVAL, "2.r.1": unix.EPROTONOSUPPORT,
			"1.r." + strings.Repeat("0", 100): unix.EMSGSIZE, "1.r.7777": unix.EIDRM, "1.a.7777": unix.EIDRM,
		} {
			a.Fails(want, "getxattr", Shm, control.AttrShim+message)
		}
		e.Equal("tracked", e.Status().Segments, control.ByState{})
	})
}

func TestSegmentsCanBeKept(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick, "keep=sysv:0x1234")
		a := e.Shimmed(e.User())
		keyed, pinned := Segment(a.Do("shmget", 0x1234, 4096, createSegment)), Segment(a.Do("shmget", 0, 4096, createSegment))
		e.Output(Command(e.User(), Shmgc, "pin", pinned))
		a.Kill()
		e.KillWorker()
		e.Kept(keyed, pinned)
		e.Equal("reasons", []string{e.Entry(keyed).Reason, e.Entry(pinned).Reason}, []string{"keep=sysv:0x00001234", "pinned"})
		e.Run(Shmgc, "unpin", pinned)
		e.Collected(pinned)
	}, Passthrough, Job)
}

func TestSysVAllNeedsNoShim(t *testing.T) {
	EachPath(t, func(e *Env) {
		early := e.Actor()
		before := Segment(early.Do("shmget", 0, 4096, createSegment))
		early.Kill()
		e.Mount(Quick, "sysv=all")
		living, dying := e.Actor(), e.Actor()
		held, leaked := Segment(living.Do("shmget", 0, 4096, createSegment)), Segment(dying.Do("shmget", 0, 4096, createSegment))
		e.Equal("state", e.Entry(held).State, control.StateHeld)
		dying.Kill()
		e.Collected(leaked)
		e.Kept(before, held)
		living.Kill()
		e.Collected(held)
		e.Kept(before)
	})
}

func TestSysVOff(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick, "sysv=off")
		a := e.Shimmed(0)
		id := a.Do("shmget", 0, 4096, createSegment)
		a.Kill()
		e.Kept(Segment(id))
	}, Passthrough, Job)
}
