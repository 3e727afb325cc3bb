//go:build kernels

// Package kernels_test boots older kernels under qemu, with cgroup v2, and runs
// black-box tests there. Run it with make test-kernels.
package kernels_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"shmgc/tests/harness"
)

// Emulation is slow. So each test runs only in the way that the kernel's default
// mount works, unless the line says otherwise, and the largest are left to the host.
var guest = flag.String("guest", `
	core -seeds 1 -test.skip '/cached|/userns|//cached|//userns'
	core -test.run 'InstantRestart|CrashLoop|Statfs|Inherited' -test.skip /passthrough
	faults -kills 10 -steps 150 -test.skip 'ExactlyOne|NewestNames|KeepsNothing|CrashLoop|Hung|/cached|/userns|//cached|//userns'
	apps -test.run 'TestScript' -test.skip '/cached|/userns'
	watch -test.skip 'Flood|WholeMachine'
	watch -test.run WholeMachine
	sandbox -test.run 'Collected|SIGKILL'`, "test packages to run in the guest, one a line, with their flags")

// tools are the host's programs that the tests call. Busybox stands in for the rest.
var tools = strings.Fields("sh env cat cp cmp dd ln ls mkdir mv stat touch mount umount unshare setpriv nsenter find mktemp xargs tar " +
	"bash getopt pass gpg gpg-agent gpgconf lockfile rsync zip unzip")

func TestOlderKernels(t *testing.T) {
	for _, series := range []string{"6.1", "6.12"} {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			kernel := filepath.Join(harness.Root(), "bin", "kernels", series)
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
			defer cancel()
			qemu := exec.CommandContext(ctx, need(t, "qemu-system-x86_64", "qemu-system-x86"),
				"-accel", "tcg", "-m", "3G", "-nic", "none", "-display", "none", "-serial", "file:"+kernel+"/console.log", "-no-reboot",
				"-kernel", kernel+"/vmlinuz", "-initrd", initramfs(t, kernel), "-append", "console=ttyS0 quiet panic=-1 mitigations=off")
			qemu.Stderr = os.Stderr
			err := qemu.Run()
			out, _ := os.ReadFile(kernel + "/console.log")
			console := strings.ReplaceAll(string(out), "\r", "")
			if err != nil || !strings.Contains(console, "tests ended with 0\n") || !strings.Contains(console, "kernel "+series+".") {
				t.Fatalf("%v\n%s", err, regexp.MustCompile(`(?m)^=== .*\n`).ReplaceAllString(console, ""))
			}
			passed := regexp.MustCompile(`(?m)^ *--- PASS: .*`).FindAllString(console, -1)
			if len(passed) == 0 || strings.Contains(console, "--- SKIP") {
				t.Fatalf("tests were left out:\n%s", console)
			}
			t.Logf("%d tests passed:\n%s", len(passed), strings.ReplaceAll(strings.Join(passed, "\n"), "--- PASS: ", ""))
		})
	}
}

func need(t *testing.T, program, debianPackage string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("this test needs %s (apt-get install %s)", program, debianPackage)
	}
	return path
}

// initramfs returns an archive of the tests and all that they run.
func initramfs(t *testing.T, kernel string) string {
	need(t, "cpio", "cpio")
	dir := t.TempDir()
	script := fmt.Sprintf(`
		mkdir -m 755 "$root"; cd "$root"
		mkdir -p proc sys dev run tmp bin usr/bin shmgc
		cp -r "$top"/bin/shmgc "$top"/bin/libshmgc.so "$top"/bin/test shmgc
		cp "$top"/tests/kernels/init .
		[ ! -f "$kernel"/fuse.ko ] || cp "$kernel"/fuse.ko .
		cp %s bin/busybox
		for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
		for tool in %s; do cp "$(command -v $tool)" usr/bin; done
		ln -sf /usr/bin/sh bin/sh
		cp --parents $(ldd usr/bin/* shmgc/test/actor 2>/dev/null | grep -o '/lib[^ ]*' | sort -u) /lib/x86_64-linux-gnu/libgcc_s.so.1 .
	`, need(t, "busybox", "busybox-static"), strings.Join(tools, " "))
	var runs string
	for line := range strings.Lines(strings.TrimSpace(*guest)) {
		name, flags, _ := strings.Cut(strings.TrimSpace(line), " ")
		script += fmt.Sprintf("[ -f %s.test ] || (cd \"$top\" && CGO_ENABLED=0 go test -c -tags apps,vm -ldflags=-s -o \"$root\"/%[1]s.test ./tests/%[1]s)\n", name)
		runs += fmt.Sprintf("/%s.test -test.v -test.parallel 2 %s\n", name, flags)
	}
	cmd := exec.Command("sh", "-ec", script+`printf %s "$runs" > tests; find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs`)
	cmd.Env = append(os.Environ(), "root="+dir+"/root", "top="+harness.Root(), "kernel="+kernel, "runs="+runs)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("make the initramfs: %v\n%s", err, out)
	}
	return dir + "/initramfs"
}
