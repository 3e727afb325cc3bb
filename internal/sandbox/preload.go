package sandbox

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
)

const (
	shimName = "libshmgc.so"
	// preloadedVariable names the entry of LD_PRELOAD that the user has not asked for.
	// The shim keeps that one from launchers: see shim/preload.c.
	preloadedVariable = "SHMGC_PRELOADED"
	// anyLinkOrder lets a program run although ASan's runtime is not its first library.
	anyLinkOrder = "verify_asan_link_order=0"
)

// FindShim returns the path of libshmgc.so, or an error that says in a few words why there is none to preload.
func FindShim() (string, error) {
	program, err := os.Executable() // which has no symbolic link in it
	if err != nil {
		return "", fmt.Errorf("cannot look for %s: %w", shimName, err)
	}
	var unusable error
	for _, dir := range []string{".", "../lib"} {
		path := filepath.Join(filepath.Dir(program), dir, shimName)
		err := checkShim(path)
		if err == nil {
			return path, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			unusable = cmp.Or(unusable, fmt.Errorf("cannot preload %s: %w", text.Escape(path), err))
		}
	}
	return "", cmp.Or(unusable, errors.New(shimName+" is neither beside shmgc nor in its ../lib"))
}

// checkShim returns why a job's ld.so would not load the file at path.
func checkShim(path string) error {
	file, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if i := strings.IndexAny(path, " :$"); i >= 0 {
		return fmt.Errorf("LD_PRELOAD cannot take a path with %q", path[i])
	}
	if target, _ := filepath.EvalSymlinks(path); strings.HasPrefix(path, Dir+"/") || strings.HasPrefix(target, Dir+"/") {
		return errors.New("it is in " + Dir)
	}
	// This reads the table at the file's end, and so refuses a file that was cut short.
	if library, err := elf.NewFile(file); err != nil || library.Type != elf.ET_DYN || !isNative(library.Class, library.Machine) {
		return errors.New("it is no library for this machine")
	}
	code, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	if errors.Is(err, unix.EPERM) {
		return errors.New("its filesystem is mounted noexec")
	} else if err != nil {
		return err
	}
	return unix.Munmap(code)
}

// openRegular opens no device or FIFO. Its errors do not have the path.
func openRegular(path string) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, errors.New("it is no regular file")
	}
	file, err := os.Open(path)
	return file, errors.Unwrap(err)
}

func isNative(class elf.Class, machine elf.Machine) bool {
	own := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	return class == elf.ELFCLASS64 && (machine == own || own == elf.EM_NONE)
}

// isForeign reports whether a program, or the interpreter of a script, is an ELF
// of another class or machine. The sizes are the kernel's.
func isForeign(path string) bool {
	const machineOffset = 18
	for range 5 {
		file, err := openRegular(path)
		if err != nil {
			return false
		}
		start := make([]byte, 256)
		n, _ := file.Read(start)
		file.Close()
		if bytes.HasPrefix(start, []byte(elf.ELFMAG)) {
			return !isNative(elf.Class(start[elf.EI_CLASS]), elf.Machine(binary.NativeEndian.Uint16(start[machineOffset:])))
		}
		line, _, _ := strings.Cut(string(start[:n]), "\n")
		command, isScript := strings.CutPrefix(line, "#!")
		words := strings.Fields(command)
		if !isScript || len(words) == 0 {
			return false
		}
		path = words[0]
	}
	return false
}

// preload changes this process's environment so that the program at path, and all
// that it starts, have the shim, or with "" not. path is empty if it is not known.
func preload(shim, path string) {
	entries := strings.FieldsFunc(os.Getenv("LD_PRELOAD"), func(r rune) bool { return r == ':' || r == ' ' })
	if shim == "" || isForeign(path) {
		if outer := os.Getenv(preloadedVariable); outer != "" { // of a run around this one
			setPreloads(slices.DeleteFunc(entries, func(entry string) bool { return entry == outer }))
		}
		return
	}
	// Another copy may be of another release, and two would report each call twice.
	entries = slices.DeleteFunc(entries, func(entry string) bool { return entry != shim && filepath.Base(entry) == shimName })
	if !slices.Contains(entries, shim) {
		entries = append(entries, shim)
		_ = os.Setenv(preloadedVariable, shim) // fails only for a bad name, or a NUL
	}
	setPreloads(entries)

	// The shim has this as ASan's default, but a program may have defaults of its own.
	if options := os.Getenv("ASAN_OPTIONS"); !strings.Contains(options, anyLinkOrder) {
		_ = os.Setenv("ASAN_OPTIONS", strings.TrimSuffix(anyLinkOrder+":"+options, ":"))
	}
}

func setPreloads(entries []string) {
	if len(entries) == 0 {
		_ = os.Unsetenv("LD_PRELOAD")
		return
	}
	_ = os.Setenv("LD_PRELOAD", strings.Join(entries, ":"))
}
