package core_test

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestShimIsInvisible(t *testing.T) {
	Isolated(t, func(e *Env) {
		check := func(when string) {
			var stderr bytes.Buffer
			cmd := Command(0, "env", "LD_PRELOAD="+Shim, ActorProgram)
			cmd.Stderr = &stderr
			a := e.Start(cmd)
			e.Equal(when+": errno after success", a.Do("errno_after", "shmget", 9, 4096, createSegment), int(unix.EDOM))
			id := a.Do("shmget", 9, 0, 0)
			e.Equal(when+": errno after shmat", a.Do("errno_after", "shmat", id), int(unix.EDOM))
			a.Fails(unix.EEXIST, "shmget", 9, 4096, exclusiveSegment)
			a.Fails(unix.ENOENT, "shmget", 10, 4096, 0)
			a.Fails(unix.EINVAL, "shmget", 0, 0, createSegment)
			a.Fails(unix.EINVAL, "shmat", 123456)
			a.Do("rmid", id)
			a.Do("threads", 8, "churn", 20)
			e.Equal(when+": descriptors", e.Sh(fmt.Sprintf("ls /proc/%d/fd", a.PID)), "0\n1\n2\n")
			a.Exit()
			e.Equal(when+": stderr", stderr.String(), "")
		}
		check("with no mount")
		e.Mount()
		check("with a mount")
		status := e.Status()
		e.Must(unix.Kill(status.SupervisorPID, unix.SIGKILL))
		e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
		e.Dead(status.WorkerPID)
		check("with a dead mount")
	})
}

func TestShimSettings(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Must(os.Mkdir("elsewhere", 0o755))
		e.Run(Shmgc, "mount", "elsewhere", "-o", Quick)
		var stderr bytes.Buffer
		cmd := Command(0, "env", "LD_PRELOAD="+Shim, "SHMGC_DEBUG=1", "SHMGC_DIR="+Scratch+"/elsewhere", ActorProgram)
		cmd.Stderr = &stderr
		parent := e.Start(cmd)
		child := parent.Fork()
		child.Do("shmget", 0, 4096, createSegment)
		child.Kill()
		parent.Kill()
		e.Contains(stderr.String(), "libshmgc: 1.g.0.1000.380: ok")
		e.Empty()
	})
}
