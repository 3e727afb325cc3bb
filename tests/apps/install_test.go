//go:build apps

package apps_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/version"
	. "shmgc/tests/harness"
)

// throwaway sends all changes to the system's directories to Scratch, and takes
// the built programs off the PATH.
func throwaway(e *Env) {
	e.NeedRoot()
	for i, dir := range []string{"/usr", "/etc", "/var"} {
		e.Sh(fmt.Sprintf("mkdir upper%d work%[1]d; mount -t overlay overlay -o lowerdir=%s,upperdir=upper%[1]d,workdir=work%[1]d %[2]s", i, dir))
	}
	e.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH"), Bin+":"))
}

// checkInstalled uses what was installed under prefix as an administrator would.
func checkInstalled(e *Env, prefix string) {
	e.Equal("the program", e.Sh("command -v shmgc"), prefix+"/bin/shmgc\n")
	e.Contains(e.Run("shmgc", "demo"), "shmgc")
	e.Contains(e.Run(e.Need("man", "man-db"), "-l", prefix+"/share/man/man1/shmgc-mount.1"), "unlink_window=")
	e.Contains(e.Run("bash", "-c", ". "+prefix+"/share/bash-completion/completions/shmgc; complete -p shmgc"), "shmgc")
	e.Equal("systemd-analyze", e.Try(Command(0, e.Need("systemd-analyze", "systemd"), "verify", "--man=no", prefix+"/lib/systemd/system/shmgc.service",
		prefix+"/lib/systemd/system/shmgc@.service", prefix+"/lib/systemd/system/shmgc-watch.service")), Result{})
	e.Equal("enabled units", e.Sh("find /etc/systemd -name 'shmgc*'"), "")

	e.Run("mount", "-t", "fuse.shmgc", "-o", "grace=1h", "shmgc", Shm)
	e.Run("mount", "-o", "remount,"+Quick, Shm)
	e.ActorOf(Alice, "LD_PRELOAD="+prefix+"/lib/libshmgc.so").Do("shmget", 1, 4096, unix.IPC_CREAT|0o600)
	e.Equal("tracked segments", e.Status().Segments.Held.Count, 1)
	e.Kept()
	e.Run("umount", Shm)

	e.Sh("mkdir mnt; echo \"shmgc $PWD/mnt fuse.shmgc defaults,nofail,size=8M,grace=7 0 0\" > /etc/fstab; mount -a; mount -a")
	e.Contains(e.Run("shmgc", "status", "mnt"), "grace=7s")
	e.Run("mount", "-o", "remount,size=16M", "mnt")
	e.Contains(e.Run("shmgc", "status", "mnt"), "] 16 MiB")
	e.Sh("sed -i s/8M/32M/ /etc/fstab; mount -o remount mnt")
	e.Contains(e.Run("shmgc", "status", "mnt"), "] 32 MiB")
	e.Run("umount", "mnt")
	e.Equal("after umount", []string{e.FSType(Shm), e.FSType("mnt")}, []string{"tmpfs", "tmpfs"})

	e.Run("systemctl", "enable", "shmgc", "shmgc@app", "shmgc-watch") // for the removal to undo
}

func packageFile(e *Env, pattern string) string {
	found, _ := filepath.Glob(filepath.Join(Root(), "dist", fmt.Sprintf(pattern, version.Version)))
	if len(found) != 1 {
		e.Lacks(pattern + " (apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross; make package)")
	}
	return found[0]
}

func TestDebianPackage(t *testing.T) {
	Isolated(t, func(e *Env) {
		throwaway(e)
		e.Run(e.Need("dpkg", "dpkg"), "--path-include=/usr/share/*", "-i", packageFile(e, "shmgc_%s_"+runtime.GOARCH+".deb"))
		checkInstalled(e, "/usr")
		e.Run("dpkg", "--purge", "shmgc")
		e.Equal("left behind", e.Sh("find upper* -name '*shmgc*'"), "")
	})
}

func TestPackagesHoldTheirArchitecture(t *testing.T) {
	Isolated(t, func(e *Env) {
		for _, p := range [][3]string{{"amd64", "x86_64", "X86-64"}, {"arm64", "aarch64", "AArch64"}} {
			e.Run("dpkg-deb", "-x", packageFile(e, "shmgc_%s_"+p[0]+".deb"), "deb-"+p[0])
			e.Sh(fmt.Sprintf("mkdir rpm-%s; cd rpm-%[1]s; %s %s | cpio -id --quiet --no-absolute-filenames",
				p[0], e.Need("rpm2cpio", "rpm2cpio"), packageFile(e, "shmgc-%s-*."+p[1]+".rpm")))
			for _, file := range []string{"/usr/bin/shmgc", "/usr/sbin/mount.fuse.shmgc", "/usr/lib/libshmgc.so"} {
				e.Contains(e.Run("readelf", "-h", "deb-"+p[0]+file), p[2])
				e.Run("cmp", "deb-"+p[0]+file, "rpm-"+p[0]+file)
			}
		}
	})
}

// followReadme runs the README's make commands in the clone.
func followReadme(e *Env) {
	for _, command := range e.ReadmeCommands() {
		switch {
		case command == "make test-all": // which is what runs this test
			e.Contains(e.Run("cat", "clone/.ci/run"), "\n"+command+" ")
		case command == "make test": // with one test, since test-all has the same ones
			e.Contains(e.Sh("cd clone; unset SHMGC_TEST_INSIDE SHMGC_TEST_BIN MAKEFLAGS; "+command+
				` GOTEST='go test -v -run ^TestMetrics$$'`), "--- PASS: TestMetrics")
		case strings.HasPrefix(command, "make "):
			e.Contains(e.Sh("cd clone; "+command), "shmgc")
		}
	}
}

func TestInstallFromAClone(t *testing.T) {
	Isolated(t, func(e *Env) {
		throwaway(e)
		e.Run(e.Need("git", "git"), "clone", "--quiet", "file://"+Root(), "clone")
		followReadme(e)
		e.Sh("cd clone; GOBIN=$PWD/../gobin CGO_ENABLED=0 go install -trimpath -buildvcs=true ./cmd/shmgc; make install DESTDIR=$PWD/../staged PREFIX=/opt/x")
		e.Contains(e.Run("gobin/shmgc", "version"), e.Run("git", "-C", "clone", "rev-parse", "HEAD")[:7])
		e.Contains(e.Run("cat", "staged/opt/x/lib/systemd/system/shmgc.service"), "ExecStart=/opt/x/bin/shmgc ")
		checkInstalled(e, "/usr/local")
		e.Run("make", "-C", "clone", "uninstall")
		e.Equal("left behind", e.Sh("find upper* -name '*shmgc*'"), "")
	})
}

// The unit's command line, with systemd's part played by the test.
func TestServiceSaysWhenItIsReady(t *testing.T) {
	Isolated(t, func(e *Env) {
		socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: Scratch + "/notify"})
		e.Must(err)
		line := e.Run("sed", "-n", "s|^ExecStart=/usr/bin/||p", Root()+"/packaging/systemd/shmgc.service")
		service := Command(0, "sh", "-c", "exec "+line)
		service.Env = append(os.Environ(), "NOTIFY_SOCKET="+Scratch+"/notify")
		e.Background(service)
		e.Must(socket.SetReadDeadline(time.Now().Add(time.Minute)))
		message := make([]byte, 64)
		n, err := socket.Read(message)
		e.Must(err)
		e.Equal("the message", string(message[:n]), "READY=1")
		e.Equal("the supervisor", e.Status().SupervisorPID, service.Process.Pid)
		e.Must(service.Process.Signal(unix.SIGTERM))
		e.Must(service.Wait())
		e.Equal("after the stop", e.FSType(Shm), "tmpfs")
	})
}
