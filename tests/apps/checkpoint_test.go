//go:build apps && vm

package apps_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// Debian 12's CRIU fails on the newest kernels, so this runs in the virtual machines.
func TestPinKeepsFilesOverACheckpoint(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick)
		// CRIU cannot restore a pipe to the test, so the actor talks through files.
		e.Sh("mkfifo calls; touch answers; mkdir images")
		job := Session(Command(0, "sh", "-c", "exec "+ActorProgram+" <>calls >answers 2>&1"))
		e.Must(job.Start())
		asked := 1 // its greeting
		do := func(words ...any) string {
			e.Must(os.WriteFile("calls", fmt.Appendln(nil, words...), 0))
			asked++
			var answers []byte
			e.Await("the actor answers", func() bool {
				answers, _ = os.ReadFile("answers")
				return strings.Count(string(answers), "\n") == asked
			})
			return strings.Fields(strings.Split(string(answers), "\n")[asked-1])[0]
		}
		fd := do("shm_open", "state", Exclusive, 0o600)
		do("ftruncate", fd, 4096)
		address := do("mmap", fd, 4096)
		do("poke", address, 42)

		pid := job.Process.Pid
		e.Run(Shmgc, "pin", Path("state"))
		e.Run(e.Need("criu", "criu"), "dump", "--tree", fmt.Sprint(pid), "--images-dir", "images")
		_ = job.Wait() // CRIU has killed it
		e.Kept("state")
		e.Run("criu", "restore", "--restore-detached", "--images-dir", "images")
		e.Run(Shmgc, "unpin", Path("state"))

		e.Kept("state")
		e.Equal("what it had stored", do("peek", address), "42")
		e.Must(unix.Kill(pid, unix.SIGKILL))
		e.Collected("state")
	}, Passthrough)
}
