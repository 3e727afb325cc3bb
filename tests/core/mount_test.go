package core_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestRefusedMountsChangeNothing(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Leak("precious")
		e.Sh("mkdir full empty; touch full/a file")
		refused := func(uid, code int, says string, args ...string) {
			e.Helper()
			e.Fails(Command(uid, append([]string{Shmgc, "mount"}, args...)...), code, says)
			e.Equal("afterwards", []any{e.FSType(Shm), e.FSType("full"), e.FSType("empty"), e.Names()}, []any{"tmpfs", "tmpfs", "tmpfs", []string{"precious"}})
			e.Await("no daemon is left", func() bool { return len(Daemons()) == 0 })
		}
		refused(0, 2, `"grase=5"`, "-o", "grase=5")
		refused(0, 2, `"soon"`, "-o", "grace=soon")
		refused(0, 1, "no such directory", "missing")
		refused(0, 1, "not a directory", "file")
		refused(0, 1, "would hide 1 file", "full")
		refused(0, 1, "drop size= or empty the directory", "-o", "size=1g")
		refused(0, 1, "log=", "-o", "log=/missing/log")
		refused(0, 1, "not on a shmgc mount", "-o", "remount,dry_run")
		if !HasPassthrough() {
			refused(0, 1, "passthrough=on", "-o", "passthrough=on")
		}
		e.OpenFuseToAll()
		refused(Alice, 1, "mounting takes root")
		e.ReplaceFuse(0o600)
		refused(Alice, 1, "/dev/fuse: permission denied")
		e.Must(unix.Mount("/dev/null", "/dev/fuse", "", unix.MS_BIND, ""))
		refused(0, 1, "/dev/fuse")
		e.Sh("mkdir dev dev/shm; touch dev/null; mount --bind /dev/null dev/null; mount --bind /dev/shm dev/shm; mount --rbind dev /dev")
		refused(0, 1, "modprobe fuse")
	})
}

func TestSecondMountIsRefused(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount()
		before := e.Status().WorkerPID
		e.Fails(Command(0, Shmgc, "mount"), 1, "already mounted")
		e.Equal("the worker", e.Status().WorkerPID, before)
	})
}

func TestPrivateStoreTakesTmpfsOptions(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Must(os.Mkdir("dir", 0o755))
		e.Run(Shmgc, "mount", "dir", "-o", "defaults, size=8M,mode=0750,", "-o", "uid=1001,gid=1002,noexec,nofail,x-systemd.automount")
		var st unix.Stat_t
		var fs unix.Statfs_t
		e.Must(errors.Join(unix.Stat("dir", &st), unix.Statfs("dir", &fs)))
		const flags = unix.ST_NOSUID | unix.ST_NODEV | unix.ST_NOEXEC
		e.Equal("the root", []any{st.Mode & 0o7777, st.Uid, st.Gid, int64(fs.Blocks) * fs.Bsize, fs.Flags & flags}, []any{0o750, Alice, Bob, 8 << 20, flags})
		e.Equal("type", e.FSType("dir"), control.FSType)
		e.Fails(Command(0, Shmgc, "mount", "dir", "-o", "remount,mode=700"), 1, "mode=700 cannot be changed")
	})
}

func TestRootIsOpenToAll(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("size=1m")
		var st unix.Stat_t
		e.Must(unix.Stat(Shm, &st))
		e.Equal("mode", st.Mode&0o7777, 0o1777)
		e.ActorOf(Alice).Make("hers", 4096)
		e.Must(unix.Stat(Path("hers"), &st))
		e.Equal("owner", []uint32{st.Uid, st.Gid}, []uint32{Alice, Alice})
	})
}

func TestAnyByteInAName(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		var name []byte
		for b := 1; b < 256; b++ {
			if b != '/' {
				name = append(name, byte(b))
			}
		}
		name = append(name, 'x')
		e.Output(Session(Command(0, "touch", Path(string(name)))))
		e.Equal("readdir", e.Names(), []string{string(name)})
		e.Equal("ls", e.Entry(string(name)).Type, "regular")
		e.Contains(e.Run(Shmgc, "ls"), `\x01\x02`, `\t\n\v`, `\x1b`, `\x7f\x80`)
		e.Equal("too long", unix.Mknod(Path(string(name)+"y"), unix.S_IFREG, 0), unix.ENAMETOOLONG)
		e.Remount("grace=0")
		e.Empty()
		e.Equal("event", e.Events(control.EventCollect)[0].Exact(), string(name))
	}, Job)
}

func TestMountOverHugetlbfsIsRefused(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mkdir huge; mount -t hugetlbfs none huge")
		e.Fails(Command(0, Shmgc, "mount", "huge"), 1, "hugetlbfs", "small pages")
		e.Equal("afterwards", e.FSType("huge"), "hugetlbfs")
	})
}
