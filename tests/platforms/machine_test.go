//go:build platforms

// Package platforms_test boots Debian with the shmgc package installed, and runs
// the shipped units and recipes there. Run it with make test-platforms.
//
// Each test runs twice. On the host it prepares a machine, boots it, and waits
// for it to power off. In the machine a service runs the same test, which then
// takes its steps.
//
// Most machines are a box: systemd as the first process of new namespaces, with only
// loopback, a read-only /proc/sys and /sys, and a cgroup that has boxLimits. It is no
// defence against hostile code.
package platforms_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"shmgc/internal/base/version"
	. "shmgc/tests/harness"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

// The kinds of machine.
const (
	box = "box"  // systemd as the first process of new namespaces
	vm  = "6.12" // a real boot of that kernel under qemu, with cgroup v2
)

// machine is the kind that this process runs in, or empty on the host.
var machine = os.Getenv("SHMGC_TEST_MACHINE")

// Paths on the host.
const (
	root    = Scratch + "/root"
	console = Scratch + "/console"
	output  = Scratch + "/output"
)

const bootLimit = 15 * time.Minute

// A step builds on what the steps before it have left.
type step struct {
	name string
	run  func(*Env)
}

// boot runs steps in a new machine. The script prepare runs in its root before it boots.
func boot(t *testing.T, kind, prepare string, steps ...step) {
	if machine != "" {
		takeSteps(t, steps)
		return
	}
	Isolated(t, func(e *Env) {
		e.NeedRoot()
		install(e, kind, prepare)
		ctx, cancel := context.WithTimeout(t.Context(), bootLimit)
		defer cancel()
		command := map[string]func(*Env) []string{box: boxCommand, vm: vmCommand}[kind](e)
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.WaitDelay = 10 * time.Second
		ended := e.Try(cmd)

		said, shown := readText(output), readText(console)
		said = regexp.MustCompile(`(?m)^=== .*\n`).ReplaceAllString(said, "")
		passed := strings.Contains(said, "--- PASS: "+t.Name()+" (") && !strings.Contains(said, "--- SKIP")
		said = strings.ReplaceAll(said, "--- ", "") // or the harness would take these lines for its own
		if ctx.Err() != nil || !passed {
			e.Fatalf("the machine ended with %+v (%v). The test said:\n%s\nThe console ends:\n%s", ended, ctx.Err(), said, shown[max(len(shown)-3000, 0):])
		}
		// No service has a time limit for stopping, so one that hangs fails the test above.
		// This is what systemd says of a process that lingers after all services.
		if strings.Contains(shown, "Waiting for process") {
			e.Fatalf("the shutdown was delayed:\n%s", shown[max(len(shown)-3000, 0):])
		}
		t.Log("\n" + said)
	})
}

func readText(file string) string {
	text, _ := os.ReadFile(file)
	return strings.ReplaceAll(string(text), "\r", "")
}

func takeSteps(t *testing.T, steps []step) {
	(&Env{TB: t}).Must(os.MkdirAll(Scratch, 0o755))
	for _, s := range steps {
		if !t.Run(s.name, func(t *testing.T) { s.run(&Env{TB: t}) }) {
			state, _ := exec.Command("sh", "-c", `exec 2>&1; log() { journalctl -o short-monotonic --no-hostname "$@" | cut -c -400; }
				log -n 15; log -n 25 -t shmgc -t tenant; tail -n 8 /var/log/pods/*/*/*.log; timeout 10 shmgc ls --all
				for dir in $(findmnt -rnt fuse.shmgc -o target); do timeout 10 shmgc ls $dir; done
				ps -N --ppid 2 -o pid,stat,args f | cut -c -150; grep -e shmgc -e ' /dev/shm ' /proc/1/mountinfo`).CombinedOutput()
			t.Fatalf("the machine's state:\n%s", state)
		}
	}
}

// install makes a throwaway copy of the fetched system, with the package and the test in it.
func install(e *Env, kind, prepare string) {
	fetched := Root() + "/bin/platforms"
	for _, file := range []string{fetched + "/root", fetched + "/tools", Bin + "/next/next.deb", Bin + "/test/tenant", Root() + "/dist/shmgc-image.tar"} {
		if _, err := os.Stat(file); err != nil {
			e.Lacks(file + " (make test-platforms)")
		}
	}
	self, err := os.Executable()
	e.Must(err)
	e.Setenv("top", Root())
	e.Sh(fmt.Sprintf(`
		mkdir root upper work
		touch console output
		mount -t overlay overlay -o lowerdir=%[1]s/root,upperdir=upper,workdir=work root
		mkdir root/test root/test/tools
		cd root/test
		cp %[2]s platforms.test
		cp "$top"/dist/shmgc_%[3]s_%[4]s.deb shmgc.deb
		cp "$top"/dist/shmgc-%[3]s-*.$(uname -m).rpm shmgc.rpm
		cp -r /run/bin/next/* /run/bin/test/tenant /run/bin/test/actor /run/bin/test/titled "$top"/packaging "$top"/tests/platforms/testdata/* .
		cp "$top"/dist/shmgc-image.tar .
		cp -r "$top"/dist/kubernetes manifests
		chmod -R a+rX .`, fetched, self, version.Version, runtime.GOARCH))

	slow := map[string]int{box: 4, vm: 10}[kind]
	pattern := "^" + strings.ReplaceAll(e.Name(), "/", "$/^") + "$"
	e.Must(os.WriteFile(root+"/test/environment",
		fmt.Appendf(nil, "CI=true\nSHMGC_TEST_BIN=/test\nSHMGC_TEST_MACHINE=%s\nSHMGC_TEST_SLOW=%d\nTEST=%s\n", kind, slow, pattern), 0o644))

	e.Run("env", "-i", "PATH=/usr/sbin:/usr/bin", "chroot", root, "sh", "-ec", `
		dpkg -i /test/shmgc.deb
		echo '127.0.0.1 localhost' > /etc/hosts
		: > /etc/resolv.conf
		printf 'DefaultTimeoutStartSec=infinity\nDefaultTimeoutStopSec=infinity\nDefaultStartLimitIntervalSec=0\n' >> /etc/systemd/system.conf
		cp /test/test.service /etc/systemd/system
		systemctl enable test.service
		systemctl disable docker.service docker.socket containerd.service
		systemctl mask systemd-sysctl.service systemd-modules-load.service systemd-binfmt.service proc-sys-fs-binfmt_misc.automount \
			sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount sys-fs-fuse-connections.mount dev-hugepages.mount \
			getty.target timers.target e2scrub_reap.service systemd-random-seed.service systemd-pstore.service
		`+prepare)
}

func vmCommand(e *Env) []string {
	e.Must(os.Symlink("/dev/ttyS1", root+"/test/output"))
	e.Run(e.Need("mkfs.ext4", "e2fsprogs"), "-q", "-d", root, "disk", "2G")
	return []string{
		e.Need("qemu-system-x86_64", "qemu-system-x86"), "-accel", "tcg", "-m", "2G", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "file:" + console, "-serial", "file:" + output,
		"-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=disk",
		"-kernel", Root() + "/bin/kernels/" + vm + "/vmlinuz",
		"-append", "root=/dev/nvme0n1 rw rootwait console=ttyS0 loglevel=5 panic=-1 mitigations=off",
	}
}
