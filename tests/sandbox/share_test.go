package sandbox_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func namespace(e *Env, a *Actor) string {
	link, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/ipc", a.PID))
	e.Must(err)
	return link
}

func TestRanksStartTogetherAndEndInAnyOrder(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		for round := range 4 {
			var ranks []*Actor
			for range 16 {
				ranks = append(ranks, e.Launch(run(uid, "-q", "--share", "job", ActorProgram)))
			}
			for _, rank := range ranks {
				rank.PID, _ = rank.Answer()
				e.Equal("namespace", namespace(e, rank), namespace(e, ranks[0]))
			}
			ranks[0].Make("window", 4096) // so the round before has left nothing
			for _, rank := range ranks {
				e.Equal("contents", rank.Do("peek", rank.Attach("window")), ranks[0].PID)
			}
			rand.Shuffle(len(ranks), func(i, j int) { ranks[i], ranks[j] = ranks[j], ranks[i] })
			for i, rank := range ranks {
				if rank.Attach("window"); (i+round)%2 == 0 {
					rank.Exit()
				} else {
					rank.Kill()
				}
			}
			nothingLeft(e)
		}
	})
}

func TestShortRanksComeAndGo(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		e.Output(Command(uid, "sh", "-ec", `
			for i in 1 2 3 4 5 6; do
				(for j in $(seq 15); do shmgc run -q --cached --share job touch /dev/shm/x; done) & pids="$pids $!"
			done
			for pid in $pids; do wait $pid; done`))
		nothingLeft(e)
	})
}

func TestNameOfACrashedJobIsFree(t *testing.T) {
	eachUser(t, func(e *Env, uid int) {
		old := e.Start(run(uid, "--share", "job", ActorProgram))
		old.Make("window", 4096)
		for _, pid := range Daemons() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		e.Start(run(uid, "--share", "job", ActorProgram)).Make("window", 4096)
	})
}

func TestLauncherNamesTheSandbox(t *testing.T) {
	Isolated(t, func(e *Env) {
		in := func(env []string, args ...string) string {
			cmd := run(0, append(args, ActorProgram)...)
			cmd.Env = append(os.Environ(), env...)
			return namespace(e, e.Start(cmd))
		}
		pmix, step := []string{"PMIX_NAMESPACE=1"}, []string{"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_PROCID=0"}
		batch := []string{"SLURM_JOB_ID=7", "SLURM_PROCID=0"}
		shared := func(env []string) bool { first := in(env); return in(env) == first }
		e.Equal("shared", []bool{shared(pmix), shared(step)}, []bool{true, true})
		e.Equal("not shared", []bool{
			shared(nil), shared(batch), in(pmix) == in([]string{"PMIX_NAMESPACE=2"}),
			in(step) == in(append(step, "SLURM_STEP_ID=1")), in(pmix) == in(pmix, "--share", ""), in(pmix) == in(pmix, "--share", "other"),
		}, make([]bool, 6))
	})
}

func TestAnotherUserCanNeitherJoinNorBlock(t *testing.T) {
	t.Parallel()
	for name, uid := range map[string]int{"user": Alice, "nobody": 65534} {
		t.Run(name, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				e.OpenFuseToAll()
				hers := e.Start(run(uid, "--share", "job", ActorProgram))
				address := regexp.MustCompile(`@shmgc/\S+`).FindString(e.Run("cat", "/proc/net/unix"))
				his := e.Start(run(Bob, "--share", "job", ActorProgram))
				if namespace(e, hers) == namespace(e, his) {
					e.Fatal("Bob joined by name")
				}
				// To the sandbox, root is another user too.
				socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
				e.Must(err)
				e.Must(unix.Connect(socket, &unix.SockaddrUnix{Name: address}))
				n, _ := unix.Read(socket, make([]byte, 100))
				e.Equal("bytes that a stranger is sent", max(n, 0), 0)
				hers.Exit()

				squatter, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
				e.Must(err)
				e.Await("the name is free", func() bool { return unix.Bind(squatter, &unix.SockaddrUnix{Name: address}) == nil })
				e.Must(unix.Listen(squatter, 0))
				first, second := e.Start(run(uid, "--share", "job", ActorProgram)), e.Start(run(uid, "--share", "job", ActorProgram))
				e.Equal("namespace", namespace(e, first), namespace(e, second))
			})
		})
	}
}
