// Package libc tells whether programs can use a FUSE mount on /dev/shm.
// Before 2.34, glibc's shm_open and sem_open use /dev/shm only if statfs says
// that it is a tmpfs. Otherwise they take the first tmpfs in /proc/mounts, which
// is usually /dev or /run, where only root may make files.
package libc

import (
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"

	"shmgc/internal/linux/proc"
)

// loader returns the path of glibc's dynamic loader, which the ABI fixes.
func loader() string {
	if runtime.GOARCH == "arm64" {
		return "/lib/ld-linux-aarch64.so.1"
	}
	return "/lib64/ld-linux-x86-64.so.2"
}

// TooOld returns the version of the glibc that this system or program uses if it
// is older than 2.34, and otherwise "". program may be empty. It runs nothing:
// exactly those versions keep their loader in a file named like ld-2.31.so.
func TooOld(program string) string {
	for _, name := range []string{interpreter(program), loader()} {
		file, _ := filepath.EvalSymlinks(name)
		if minor, ok := strings.CutPrefix(filepath.Base(file), "ld-2."); ok && strings.HasSuffix(minor, ".so") {
			return "2." + strings.TrimSuffix(minor, ".so")
		}
	}
	return ""
}

// oldLibrary matches the libraries that had shm_open and sem_open, in /proc/PID/maps.
var oldLibrary = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`/lib(?:rt|pthread)-(2\.\d+)\.so`) })

// TooOldIn is TooOld for a running process that has those functions loaded. It
// may wait for a moment.
func TooOldIn(pid int) string {
	maps, _ := proc.Promptly(pid, func() ([]byte, error) { return os.ReadFile(proc.Path(pid, "maps")) }, nil)
	if m := oldLibrary().FindSubmatch(maps); m != nil {
		return string(m[1])
	}
	return ""
}

func interpreter(program string) string {
	file, err := elf.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	for _, header := range file.Progs {
		if header.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(header.Open(), 4096))
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}

// Version returns the version of the system's glibc, or "" if it has none.
func Version() string {
	if old := TooOld(""); old != "" {
		return old
	}
	banner, _ := exec.Command(loader(), "--version").Output()
	if m := regexp.MustCompile(`version (\d+\.\d+)`).FindSubmatch(banner); m != nil {
		return string(m[1])
	}
	return ""
}
