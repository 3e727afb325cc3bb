package holders

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/quota"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/statetest"
)

// request comes from a thread that is not blocked in anything, which only sleeping callers can afford.
type request struct {
	table *Table
	tid   int
}

func (r request) Thread() proc.Thread { return proc.Thread{ID: r.tid} }

func (r request) Aside(fn func()) bool {
	r.table.State.Unlock()
	defer r.table.State.Lock()
	fn()
	return true
}

// newTable returns a table whose lock the test holds.
func newTable(t *testing.T, descriptors int) (table *Table, warnings *[]string) {
	warnings = new([]string)
	table, err := New(Config{
		State: statetest.New(t), Mode: "family", Descriptors: quota.New(descriptors),
		Warn: func(text string) { *warnings = append(*warnings, text) },
	})
	if err != nil {
		t.Fatal(err)
	}
	table.State.Lock()
	t.Cleanup(table.State.Unlock)
	return table, warnings
}

func sleeper(t *testing.T) *exec.Cmd {
	cmd := exec.Command("sleep", "60")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd
}

// kill returns once the process is a zombie, whose status every kernel tells.
func kill(t *testing.T, cmd *exec.Cmd) {
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	for unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
	}
}

func TestDeathIsKnownAtOnceWithItsStatus(t *testing.T) {
	table, _ := newTable(t, 10)
	var dead []*Holder
	table.AfterDeath(func(h *Holder) { dead = append(dead, h) })
	cmd := sleeper(t)
	r := request{table, cmd.Process.Pid}
	h := table.Identify(r)
	table.Ref(h)
	if !h.Alive() || !h.Resolved() || table.Unchanged(r.Thread()) != h || table.Len() != 1 {
		t.Fatalf("got %+v", h)
	}
	kill(t, cmd)
	table.Refresh(r)
	if h.Alive() || h.Ending() != "signal SIGKILL" || !slices.Equal(dead, []*Holder{h}) || table.Len() != 0 || table.Descriptors.Free() != 10 {
		t.Errorf("got %+v, and the deaths %v", h, dead)
	}
}

func TestEveryThreadIsItsProcess(t *testing.T) {
	table, _ := newTable(t, 10)
	tids, done := make(chan int), make(chan struct{})
	defer close(done)
	for range 3 {
		go func() {
			runtime.LockOSThread()
			tids <- unix.Gettid()
			<-done
		}()
		if h := table.Caller(proc.Thread{ID: <-tids}); h == nil || h.PID != os.Getpid() || table.Len() != 1 {
			t.Fatalf("got %+v", h)
		}
	}
}

func TestWhoCannotBeWatchedIsUnidentified(t *testing.T) {
	table, warnings := newTable(t, 2)
	first, second := table.Identify(request{table, sleeper(t).Process.Pid}), table.Identify(request{table, sleeper(t).Process.Pid})
	outsider := table.Identify(request{table, 0})
	if !first.Resolved() || second.Resolved() || outsider.Resolved() || len(*warnings) != 1 {
		t.Errorf("got %+v, %+v and %+v, with %q", first, second, outsider, *warnings)
	}
}

func TestSuccessorTellsTheLivingFromTheDead(t *testing.T) {
	old, _ := newTable(t, 10)
	old.State.Rewrite()
	living, dying := sleeper(t), sleeper(t)
	refs := []uint64{
		old.Ref(old.Identify(request{old, living.Process.Pid})),
		old.Ref(old.Identify(request{old, dying.Process.Pid})),
		old.Ref(&Holder{key: 1<<pidBits | uint64(living.Process.Pid), PID: living.Process.Pid}), // had the pid before
	}
	kill(t, dying)

	next, _ := newTable(t, 10)
	if err := next.State.Restore(statetest.Saved(t, old.State), false); err != nil {
		t.Fatal(err)
	}
	restored := []*Holder{next.Living(refs[0]), next.Living(refs[1]), next.Living(refs[2])}
	next.Resume()
	next.Refresh(request{next, 0})
	for i, want := range []bool{true, false, false} {
		if restored[i].Alive() != want {
			t.Errorf("holder %d: %+v", i, restored[i])
		}
	}
	kill(t, living)
	if next.Reap(); next.Len() != 0 {
		t.Error("a restored holder is not watched")
	}
}
