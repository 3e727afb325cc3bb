//go:build platforms

package platforms_test

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// collectsForAnyUser needs each capability that has to do with other users. In the /dev/shm
// of a process, which is Bob's, Alice leaves a file and a SysV segment, and is never reaped.
func collectsForAnyUser(e *Env, pid int, actor string) {
	e.Helper()
	awaitWatched(e, pid)
	shm := proc.Path(pid, "root/dev/shm")
	e.Must(os.Chown(shm, Bob, Bob))
	maker := e.Start(Session(Command(0, "nsenter", "--mount", "--ipc", "--target", fmt.Sprint(pid), "--setuid", fmt.Sprint(Alice), actor)))
	maker.Make("leak", 4096)
	awaitSegment(e, shm, "leak")
	id := maker.Do("shmget", 0x42, 4096, unix.IPC_CREAT|0o600)
	maker.Do("shmat", id)
	var namespace unix.Stat_t
	e.Must(unix.Stat(proc.Path(pid, "ns/ipc"), &namespace))
	segment := fmt.Sprintf("sysv:%d@%d", id, namespace.Ino)
	e.Await(segment+" is held", func() bool { return entry(control.Everywhere, segment).State == control.StateHeld })

	kill(e, maker.Cmd.Process.Pid)
	awaitCollected(e, shm+"/leak")
	e.Await(segment+" is collected", func() bool {
		return !strings.Contains(e.Run("nsenter", "--ipc", "--target", fmt.Sprint(pid), "ipcs", "-m"), "0x00000042")
	})
	e.Equal("warnings", status(e, control.Everywhere).Warnings, []string{})
}

func confinedWatcherWorks(e *Env) {
	e.Run("systemd-analyze", "security", "--threshold=60", "shmgc-watch")
	setOptions(e, "collect=crashed", "", "grace=50ms,metrics=978,log=/root/watch.log")
	e.Run("systemctl", "restart", "shmgc-watch")
	container := e.Start(Command(0, "unshare", "--mount", "--ipc", "sh", "-ec", "mount -t tmpfs shm /dev/shm; exec /test/actor"))
	defer container.Kill()
	collectsForAnyUser(e, container.PID, "/test/actor")
	rootless := e.Start(Session(Command(Alice, "unshare", "--map-root-user", "--mount", "--ipc", "sh", "-ec", "mount -t tmpfs shm /dev/shm; exec /test/actor")))
	defer rootless.Kill()
	awaitWatched(e, rootless.PID)
	maker := e.Start(Session(Command(Alice, "nsenter", "--user", "--mount", "--preserve-credentials", "--target", fmt.Sprint(rootless.PID), "/test/actor")))
	maker.Make("leak", 4096)
	awaitSegment(e, proc.Path(rootless.PID, "root/dev/shm"), "leak")
	maker.Kill()
	awaitCollected(e, proc.Path(rootless.PID, "root/dev/shm/leak"))
	e.AwaitText(func() string { return readText("/root/watch.log") }, "leak")
	e.Equal("its health", e.Run("busybox", "wget", "-qO-", "http://127.0.0.1:978/healthz"), "ok\n")

	setOptions(e, "collect=crashed", "", "")
	e.Run("systemctl", "restart", "shmgc-watch")
}
