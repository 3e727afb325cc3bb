//go:build apps

package apps_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestScriptEditsAPassword(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Need("pass", "pass")
		e.Mount(Quick)
		e.Setenv("HOME", Scratch)
		e.Setenv("EDITOR", Scratch+"/editor")
		e.Must(os.WriteFile("editor", []byte("#!/bin/sh\n"+Pause+"\necho 'user: me' >>$1\n"), 0o755))
		s := e.Script(`gpg -q --batch --passphrase '' --quick-generate-key test future-default >/dev/null 2>&1
			pass init test >/dev/null 2>&1
			echo hunter2 | pass insert -m site >/dev/null
			pass edit site
			pass show site`)
		e.Kept()
		e.Contains(s.Finish(), "hunter2\nuser: me\n")
		e.Empty()
	})
}

func TestScriptHoldsALockfile(t *testing.T) {
	EachEngine(t, func(e *Env) {
		lockfile := e.Need("lockfile", "procmail")
		e.Mount(Quick)
		first := e.Script(lockfile + " -r0 /dev/shm/lock; " + Pause)
		for range 2 {
			e.Fails(Session(Command(0, lockfile, "-r0", Path("lock"))), 73, "giving up")
			e.Kept("lock")
		}
		e.Must(first.Cmd.Process.Kill())
		_ = first.Cmd.Wait()
		if e.Way == Watch { // which cannot reclaim a name
			e.Collected("lock")
		}
		e.Output(Session(Command(0, lockfile, "-r0", Path("lock"))))
		e.Empty()
	})
}

// disk makes a small tree in Scratch.
func disk(e *Env) {
	e.Sh("mkdir -p disk/sub; echo one >disk/a; echo two >disk/sub/b; head -c 32 /dev/zero >disk/sem.c; truncate -s 1M disk/sparse")
}

func TestScriptStagesFiles(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Need("rsync", "rsync")
		e.Need("unzip", "unzip")
		e.Mount(Quick)
		disk(e)
		e.Sh("cd disk; " + e.Need("zip", "zip") + " -qr ../disk.zip .")
		s := e.Script(`cp -r disk /dev/shm/cp; rsync -a disk/ /dev/shm/rsync; unzip -q disk.zip -d /dev/shm/unzip
			` + Pause + `; for tool in cp rsync unzip; do diff -r disk /dev/shm/$tool; done`)
		e.Kept()
		e.Equal("differences", s.Finish(), "")
		e.Await("no file is left", func() bool { return e.Sh("find /dev/shm -type f") == "" })
	})
}

// rsync -S seeks over zeros, and gives a file that has nothing else its size at the end.
func TestScriptSyncsBackInALaterLogin(t *testing.T) {
	EachEngine(t, func(e *Env) {
		rsync := e.Need("rsync", "rsync")
		e.Mount(Quick, "keep_plain")
		disk(e)
		e.Sh("cp -r disk original")
		e.Output(Session(Command(0, rsync, "-a", "disk/", Path("d/"))))
		e.Output(Session(Command(0, rsync, "-aS", "disk/", Path("sparse/"))))
		e.Output(Session(Command(0, rsync, "-a", "--preallocate", "disk/", Path("preallocated/"))))
		e.Kept()
		for _, dir := range []string{"d/", "sparse/", "preallocated/"} {
			e.Output(Session(Command(0, rsync, "-a", "--delete", Path(dir), "disk/")))
			e.Run("diff", "-r", "disk", "original")
		}
	})
}

// On a terminal, sudo runs its command in a session of its own.
func TestFileOfSudoPassesToTheShell(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Need("sudo", "sudo")
		throwaway(e)
		e.Must(unix.Sethostname([]byte("localhost")))
		e.Must(os.WriteFile("/etc/sudoers", []byte("Defaults use_pty\nroot ALL=(ALL) NOPASSWD: ALL\n"), 0o440))
		e.Mount(Quick)
		shell := Command(0, "sh", "-c", "sudo sh -c 'touch /dev/shm/file; cut -d\" \" -f6 /proc/self/stat >session'; "+Pause)
		keyboard, shown := e.Terminal(shell)
		e.AwaitText(shown, "paused")
		e.Equal("sudo made a session", strings.TrimSpace(e.Run("cat", "session")) != strconv.Itoa(shell.Process.Pid), true)
		e.Kept("file")
		e.Equal("heir", e.Entry("file").Heir.PID, shell.Process.Pid)
		_, err := keyboard.Write([]byte("\n"))
		e.Must(err)
		e.Empty()
	})
}
