package faults_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// install replaces the program that the mount was started from, as a package manager does.
func install(e *Env, from string) {
	e.Sh("cp " + from + " new; chmod +x new; mv new installed")
}

func TestUpgradeUnderLoad(t *testing.T) {
	Isolated(t, func(e *Env) {
		install(e, Shmgc)
		e.Run("./installed", "mount", "-o", Quick+",log="+LogFile)
		before := e.Status()
		check := remembered(e)
		install(e, Bin+"/test/shmgc-next")
		e.Must(unix.Kill(before.SupervisorPID, unix.SIGHUP))
		check()
		e.Equal("version", e.Status().Version, "next")

		stop := load(e)
		for i := range 10 {
			install(e, Shmgc)
			e.Must(unix.Kill(before.SupervisorPID, unix.SIGHUP))
			e.Await("it is upgraded", func() bool { return strings.Count(e.Log(), "msg=upgraded") == i+2 })
		}
		stop()
		e.Equal("version and supervisor", []any{e.Status().Version, e.Status().SupervisorPID}, []any{before.Version, before.SupervisorPID})
	})
}

func TestFailedUpgradeKeepsServing(t *testing.T) {
	Isolated(t, func(e *Env) {
		install(e, Shmgc)
		e.Run("./installed", "mount", "-o", Quick+",log="+LogFile)
		a := e.Actor()
		a.Make("held", 4096)
		// The second passes the check, and then fails to serve.
		for script, says := range map[string]string{"exit 1": "not upgrading", `test "$2" = --check`: "going back"} {
			e.Must(os.WriteFile("broken", []byte("#!/bin/sh\n"+script+"\n"), 0o755))
			install(e, "broken")
			e.Must(unix.Kill(e.Status().SupervisorPID, unix.SIGHUP))
			e.AwaitText(e.Log, says)
			e.Kept("held")
		}
		a.Kill()
		e.Empty()
	})
}

func TestUnreadableStateKeepsEverything(t *testing.T) {
	damages := map[string]func(state []byte){
		"damaged": func(state []byte) { state[16+binary.NativeEndian.Uint64(state[8:])-2] ^= 0xff },
		"newer": func(state []byte) { // the first record states the format
			state[25] = 99
			binary.LittleEndian.PutUint32(state[20:], crc32.Checksum(state[24:26], crc32.MakeTable(crc32.Castagnoli)))
		},
		"erased": func(state []byte) { clear(state) },
	}
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			EachPath(t, func(e *Env) {
				e.Mount(Quick)
				a := e.Shimmed(0)
				fd := a.Do("shm_open", "open", Exclusive, 0o600)
				a.Do("mkdir", Path("dir"), 0o700)
				inner := a.Do("open", Path("dir/inner"), Exclusive, 0o600)
				a.Make("closed", 4096)
				segment := Segment(a.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
				status := e.Status()
				e.Stop(status.WorkerPID)
				fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", status.SupervisorPID))
				for _, path := range fds {
					if target, _ := os.Readlink(path); strings.Contains(target, "shmgc-state") {
						if state, _ := os.ReadFile(path); len(state) > 0 && state[0] != 0 {
							damage(state)
							e.Must(os.WriteFile(path, state, 0))
						}
					}
				}
				e.Must(unix.Kill(status.WorkerPID, unix.SIGKILL))
				e.Contains(strings.Join(e.Status().Warnings, "\n"), "saved state cannot be read")
				a.Do("ftruncate", fd, 4096)
				a.Do("write", fd, 10)
				a.Do("ftruncate", inner, 4096)
				if name != "erased" {
					a.Attach("open")
				}
				a.Kill()
				e.Kept("open", "closed", segment)
				e.AwaitText(e.Log, "saved state cannot be read")
			})
		})
	}
}
