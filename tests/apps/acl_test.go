//go:build apps

package apps_test

import (
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// iceoryx's daemon sets an ACL on each of its segments.
func TestIceoryxStartsAgainAfterItWasKilled(t *testing.T) {
	EachPath(t, func(e *Env) {
		roudi := e.Need("iox-roudi", "iceoryx")
		e.Must(unix.Mount("tmpfs", "/tmp", "tmpfs", 0, "")) // for its socket and lock
		e.Mount(Quick)
		for range 2 {
			daemon := Command(0, roudi)
			e.AwaitText(e.Background(daemon), "RouDi is ready for clients")
			e.Contains(e.Run(e.Need("getfacl", "acl"), "-p", Path("root")), "mask::rw-")
			e.Must(daemon.Process.Kill())
			_ = daemon.Wait()
			e.Empty()
		}
	}, Passthrough, Cached)
}

func TestSELinuxContextReachesTheKernel(t *testing.T) {
	Isolated(t, func(e *Env) {
		const context = "system_u:object_r:tmpfs_t:s0:c1,c2"
		daemon := Command(0, e.Need("strace", "strace"), "-f", "-s", "64", "-e", "trace=fsconfig", Shmgc, "mount", "-f", "-o", `context="`+context+`"`)
		printed := e.Background(daemon)
		e.AwaitText(printed, "msg=mounted")
		e.Contains(printed(), `"context", "`+context+`"`)
		e.Run(Shmgc, "mount", "-o", `remount,grace=1,context="`+context+`"`)
	})
}
