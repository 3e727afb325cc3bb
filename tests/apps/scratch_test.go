//go:build apps

package apps_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// killScratchUser kills a program once it has a file like glob, which must last until then.
func killScratchUser(e *Env, s setup, glob string, argv []string) {
	s.start(e)
	job := startReady(e, argv...)
	s.outlastGrace(e)
	e.Contains(e.Run("find", Shm, "-type", "f", "-size", "+1000k", "-name", glob), Shm)
	killSession(e, job.cmd)
	s.leavesNothing(e, glob)
}

func TestKilledJoblibLeavesNothing(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		killScratchUser(e, s, "*.pkl", python(e, "joblib", "scratch_users.py", "joblib"))
	}, crashed)
}

func TestKilledDaskLeavesNothing(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		killScratchUser(e, s, "bytes-*", offline(python(e, "distributed", "scratch_users.py", "dask")...))
	}, crashed)
}

func TestForkedOpenMPWorkersLeaveNothing(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		if !strings.Contains(e.Run("ldconfig", "-p"), "libomp.so.5") {
			e.Lacks("LLVM's OpenMP (apt-get install libomp5-14)")
		}
		s.start(e)
		e.Output(Session(Command(0, debianPython, testProgram("scratch_users.py"), "openmp")))
		s.leavesNothing(e, "__KMP_REGISTERED_LIB_*")
	})
}

func TestSegmentOfAServerThatExitedExpires(t *testing.T) {
	const expiry = time.Second
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e, fmt.Sprint("expire=", expiry))
		serve := func() (server service, segment string) {
			server = startReady(e, debianPython, testProgram("segment_server.py"))
			return server, strings.Fields(server.printed())[0]
		}
		last, lastSegment := serve()
		first, firstSegment := serve()
		s.outlastGrace(e)

		stopped := time.Now()
		e.Equal("its end", first.end(unix.SIGTERM), "exit status 0")
		if s != bareTmpfs {
			e.Collected(firstSegment)
			e.Equal("it lasted as long as expire= says", time.Since(stopped) >= expiry, true)
		}
		s.keeps(e, lastSegment) // it is older, but its server lives
		e.Equal("its end", last.end(unix.SIGTERM), "exit status 0")
		s.leavesNothing(e, lastSegment)
	}, crashed)
}
