//go:build kernels

package kernels_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"shmgc/tests/harness"
)

// guest is a virtual machine that runs tests, and then powers off.
type guest struct {
	kernel   string   // its directory in bin/kernels
	series   string   // how its release must start
	arch     string   // a key of machines
	programs string   // where those built for arch are
	tools    []string // programs of the host to take along
	tests    string   // one package a line, with its flags
}

var machines = map[string]struct {
	qemu, debianPackage, flags, console string
	libraries                           string // a shell command that copies those needed into the working directory
}{
	"amd64": {
		"qemu-system-x86_64", "qemu-system-x86", "", "ttyS0",
		`cp --parents $(ldd usr/bin/* shmgc/test/actor 2>/dev/null | grep -o '/lib[^ ]*' | sort -u) /lib/x86_64-linux-gnu/libgcc_s.so.1 .`,
	},
	"arm64": {
		"qemu-system-aarch64", "qemu-system-arm", "-machine virt -cpu cortex-a72", "ttyAMA0",
		`mkdir lib; cp /usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1 /usr/aarch64-linux-gnu/lib/libc.so.6 lib`,
	},
}

func (g guest) dir() string { return filepath.Join(harness.Root(), "bin", "kernels", g.kernel) }

func (g guest) run(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
	defer cancel()
	machine := machines[g.arch]
	qemu := exec.CommandContext(ctx, need(t, machine.qemu, machine.debianPackage), append(strings.Fields(machine.flags),
		"-accel", "tcg", "-m", "3G", "-nic", "none", "-display", "none", "-serial", "file:"+g.dir()+"/console.log", "-no-reboot",
		"-kernel", g.dir()+"/vmlinuz", "-initrd", g.initramfs(t), "-append", "console="+machine.console+" quiet panic=-1 mitigations=off")...)
	qemu.Stderr = os.Stderr
	if err := qemu.Run(); err != nil {
		t.Errorf("qemu: %v", err)
	}
	out, _ := os.ReadFile(g.dir() + "/console.log")
	report(t, strings.ReplaceAll(string(out), "\r", ""), g.series)
}

func need(t *testing.T, program, debianPackage string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("this test needs %s (apt-get install %s)", program, debianPackage)
	}
	return path
}

// initramfs returns an archive of the tests and all that they run.
func (g guest) initramfs(t *testing.T) string {
	need(t, "cpio", "cpio")
	dir := t.TempDir()
	script := fmt.Sprintf(`
		mkdir -m 755 "$root"; cd "$root"
		mkdir -p proc sys dev run tmp bin usr/bin shmgc
		cp -r "$programs"/shmgc "$programs"/libshmgc.so "$programs"/test shmgc
		cp "$top"/tests/kernels/init .
		[ ! -f "$kernel"/fuse.ko ] || cp "$kernel"/fuse.ko .
		[ ! -d "$kernel"/criu ] || cp -r "$kernel"/criu .
		cp "$kernel"/busybox bin
		for applet in $(%s --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
		for tool in %s; do cp "$(command -v $tool)" usr/bin; done
		[ ! -f usr/bin/sh ] || ln -sf /usr/bin/sh bin/sh
		%s
	`, need(t, "busybox", "busybox-static"), strings.Join(g.tools, " "), machines[g.arch].libraries)
	var runs string
	for line := range strings.Lines(strings.TrimSpace(g.tests)) {
		name, flags, _ := strings.Cut(strings.TrimSpace(line), " ")
		script += fmt.Sprintf("[ -f %s.test ] || (cd \"$top\" && CGO_ENABLED=0 go test -c -tags apps,vm -ldflags=-s -o \"$root\"/%[1]s.test ./tests/%[1]s)\n", name)
		runs += fmt.Sprintf("/%s.test -test.v -test.parallel 2 %s\n", name, flags)
	}
	cmd := exec.Command("sh", "-ec", script+`printf %s "$runs" > tests; find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs`)
	cmd.Env = append(os.Environ(), "root="+dir+"/root", "top="+harness.Root(), "programs="+filepath.Join(harness.Root(), g.programs),
		"kernel="+g.dir(), "runs="+runs, "GOARCH="+g.arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("make the initramfs: %v\n%s", err, out)
	}
	return dir + "/initramfs"
}
