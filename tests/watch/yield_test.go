package watch_test

import (
	"encoding/json"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/linux/mounts"
	. "shmgc/tests/harness"
)

// watch --all claims a tmpfs before it looks for a mount, and withdraws if it finds
// one. The test plays such a watcher, so that the mount starts in just that moment.
func TestMountStartsWhileAllWithdrawsItsClaim(t *testing.T) {
	Isolated(t, func(e *Env) {
		var st unix.Statfs_t
		e.Must(unix.Statfs(Shm, &st))
		filesystem := mounts.FilesystemID(&st)
		fd, err := unix.MemfdCreate("claims", unix.MFD_CLOEXEC)
		e.Must(err)
		claims := presence.Announcer(fd)
		e.Must(claims.Watch(filesystem))
		e.Fails(Command(0, Shmgc, "mount"), 1, "shmgc watch serves this tmpfs")

		e.Must(os.MkdirAll(control.SocketDir, 0o755))
		listener, err := net.Listen("unix", control.SocketOf(0))
		e.Must(err)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				var r control.Request
				if json.NewDecoder(conn).Decode(&r) == nil && r.Attr == control.AttrYield {
					claims.Unwatch(filesystem)
				}
				_ = json.NewEncoder(conn).Encode(control.Reply{Errno: unix.EOPNOTSUPP})
				conn.Close()
			}
		}()
		e.Run(Shmgc, "mount")
		e.Equal("engine", e.Status().Engine, control.EngineFUSE)
	})
}
