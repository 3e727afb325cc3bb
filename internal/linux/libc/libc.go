// Package libc tells whether programs would ignore a FUSE mount on /dev/shm.
// Before 2.34, glibc's shm_open and sem_open use /dev/shm only if statfs says
// that it is a tmpfs, and otherwise put their files on some other tmpfs.
package libc

import (
	"debug/elf"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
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
