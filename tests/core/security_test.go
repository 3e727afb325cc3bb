package core_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestUsersCannotTouchEachOthersFiles(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		alice, bob := e.ActorOf(Alice), e.ActorOf(Bob)
		address := alice.Make("secret", 4096)
		alice.Do("mkdir", Path("private"), 0o700)
		alice.Make("private/inner", 4096)
		bob.Make("his", 4096)
		bob.Fails(unix.EACCES, "open", Path("secret"), unix.O_RDONLY)
		bob.Fails(unix.EACCES, "open", Path("secret"), Create|unix.O_TRUNC, 0o666)
		bob.Fails(unix.EEXIST, "open", Path("secret"), Exclusive, 0o666)
		bob.Fails(unix.EPERM, "unlink", Path("secret"))
		bob.Fails(unix.EPERM, "rename", Path("his"), Path("secret"))
		bob.Fails(unix.EPERM, "rename", Path("secret"), Path("taken"))
		bob.Fails(unix.EPERM, "chmod", Path("secret"), 0o666)
		bob.Fails(unix.EACCES, "device", Path("private/inner"))
		bob.Fails(unix.EACCES, "setxattr", Path("secret"), "user.x", "1")
		bob.Fails(unix.EPERM, "setxattr", Path("his"), "trusted.x", "1")
		bob.Fails(unix.EPERM, "setxattr", Shm, control.AttrOptions, "grace=0")
		bob.Fails(unix.EACCES, "getxattr", Path("private"), control.AttrList+"0")
		e.Fails(Command(Bob, Shmgc, "pin", Path("secret")), 1, "only root and its owner")
		e.Fails(Command(Bob, Shmgc, "pin", Shm), 1, "only root and its owner")
		e.Output(Command(Alice, Shmgc, "pin", Path("secret")))
		e.Fails(Command(Bob, Shmgc, "unpin", Path("secret")), 1, "only root and its owner")
		e.Equal("contents", alice.Do("peek", address), alice.PID)

		var seen []control.Entry
		e.JSON(Bob, &seen, "ls")
		holders := map[string]int{}
		for _, entry := range seen {
			if holders[entry.Name.Name] = len(entry.Holders); entry.Maker != nil && entry.UID != Bob {
				e.Errorf("Bob sees who made %s", entry.Name.Name)
			}
		}
		e.Equal("holders that Bob sees", holders, map[string]int{"his": 1, "secret": 0, "private": 0})

		alice.Kill()
		bob.Kill()
		e.Collected("private/inner", "his")
		if events := e.Output(Command(Bob, Shmgc, "events")); strings.Contains(events, "inner") || !strings.Contains(events, "his") {
			e.Fatalf("Bob's events:\n%s", events)
		}
		var status control.Status
		e.JSON(Bob, &status, "status")
		e.Equal("leakers that Bob sees", []any{len(status.Leakers), status.Leakers[0].UID}, []int{1, Bob})
	})
}

// With nokeep, a container's root could have its neighbours' data collected.
func TestRootWithoutPrivilegesCannotChangeOptions(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("keep=data")
		remount := []string{Shmgc, "mount", "-o", "remount,nokeep"}
		for _, container := range [][]string{{e.Need("setpriv", "util-linux"), "--bounding-set=-sys_admin"}, {"unshare", "--map-root-user"}} {
			e.Fails(Command(0, append(container, remount...)...), 1, "CAP_SYS_ADMIN")
		}
		e.Contains(e.Status().Options, "keep=data")
		e.Run(remount...)
		e.Equal("keep= is in force", strings.Contains(e.Status().Options, "keep="), false)
	})
}

func TestSymlinksNeverLeadTheDaemonOutside(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Sh("mkdir -m 700 outside; echo safe > outside/victim; chmod 600 outside/victim")
		behind := outsider(e)
		e.Mount(Quick)
		alice := e.ActorOf(Alice)
		for _, dir := range []string{"through", "behind"} {
			alice.Do("mkdir", Path(dir), 0o755)
			alice.Make(dir+"/victim", 4096)
		}
		alice.Make("swapped", 4096)
		for dir, who := range map[string]*Actor{"through": alice, "behind": behind} {
			who.Do("rename", Path(dir), Path(dir+"-moved"))
			who.Do("symlink", Scratch+"/outside", Path(dir))
		}
		behind.Do("unlink", Path("swapped"))
		behind.Do("symlink", Scratch+"/outside/victim", Path("swapped"))
		for _, name := range []string{"through/victim", "behind/victim", "swapped"} {
			alice.Try("chmod", Path(name), 0o666) // may still reach her own file, under its cached name
			alice.Try("open", Path(name), unix.O_RDWR|unix.O_TRUNC)
			alice.Try("link", Path(name), Path("stolen"))
		}
		alice.Kill()
		e.Collected("through-moved/victim")
		e.Kept("through", "behind", "swapped")
		e.Equal("the file outside", e.Sh("stat -c '%a %h %u' outside/victim; cat outside/victim"), "600 1 0\nsafe\n")
	})
}

func TestSetIDBitsAreDroppedAsOnTmpfs(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		e.Mount()
		for _, call := range []string{"write", "ftruncate", "fallocate"} {
			for _, uid := range []int{Bob, 0} {
				var modes [2]uint32
				for i, name := range []string{Scratch + "/file", Path("file")} {
					e.Must(errors.Join(os.WriteFile(name, nil, 0), os.Chown(name, Alice, Alice), unix.Chmod(name, 0o6777)))
					a := e.ActorOf(uid)
					a.Do(call, a.Do("open", name, unix.O_RDWR), 10)
					a.Kill()
					var st unix.Statx_t
					e.Must(errors.Join(unix.Statx(unix.AT_FDCWD, name, unix.AT_STATX_FORCE_SYNC, unix.STATX_MODE, &st), os.Remove(name)))
					modes[i] = uint32(st.Mode)
				}
				if modes[0] != modes[1] {
					e.Errorf("after %s by uid %d the mode is %o on tmpfs and %o here", call, uid, modes[0], modes[1])
				}
			}
		}
	}, Passthrough, Cached)
}

// The kernel checks no right for it, and sends the same request as before a write.
func TestStrangersEmptyChownKeepsSetgid(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		e.Mount()
		var results [2]string
		for i, name := range []string{Scratch + "/file", Path("file")} {
			e.Must(errors.Join(os.WriteFile(name, nil, 0), os.Chown(name, Alice, Alice), unix.Chmod(name, 0o2775)))
			_, errno := e.ActorOf(Bob).Try("chown", name, -1, -1)
			results[i] = fmt.Sprint(errno, e.Sh("stat -c %a "+name))
		}
		e.Equal("on shmgc", results[1], results[0])
	})
}
