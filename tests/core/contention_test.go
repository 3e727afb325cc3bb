package core_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// callsOnOneName are what several clients do to one name at once, each with the
// errors that tmpfs may give it then.
func callsOnOneName(name string) map[string]func() error {
	allow := func(err error, allowed ...error) error {
		if slices.Contains(allowed, err) {
			return nil
		}
		return err
	}
	open := func(flags int) error {
		fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(unix.Fstat(fd, new(unix.Stat_t)), unix.Close(fd))
	}
	return map[string]func() error{
		"create":    func() error { return open(Create) },
		"exclusive": func() error { return allow(open(Exclusive), unix.EEXIST) },
		"open":      func() error { return allow(open(unix.O_RDONLY), unix.ENOENT) },
		"O_PATH":    func() error { return allow(open(unix.O_PATH), unix.ENOENT) },
		"chmod":     func() error { return allow(unix.Chmod(name, 0o640), unix.ENOENT) },
		"truncate":  func() error { return allow(unix.Truncate(name, 100), unix.ENOENT) },
		"stat":      func() error { return allow(unix.Stat(name, new(unix.Stat_t)), unix.ENOENT) },
		"unlink":    func() error { return allow(unix.Unlink(name), unix.ENOENT) },
		"link":      func() error { return allow(unix.Link(name, name+".link"), unix.ENOENT, unix.EEXIST) },
		"rename":    func() error { return allow(unix.Rename(name+".link", name), unix.ENOENT) },
	}
}

func TestClientsOnOneNameGetOnlyTmpfsErrors(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("size=4m", "unlink=strict")
		filler := e.Actor()
		filler.Do("fallocate", filler.Do("shm_open", "filler", Exclusive, 0o600), 3<<20)
		for _, dir := range []string{Scratch, Shm} {
			var group sync.WaitGroup
			for range 6 {
				group.Go(func() {
					calls := callsOnOneName(dir + "/name")
					for range Fewer(400) {
						for what, call := range calls {
							if err := call(); err != nil {
								e.Errorf("%s in %s: %v", what, dir, err)
								return
							}
						}
					}
				})
			}
			group.Wait()
		}
	})
}

// The test's own calls here make it no holder, so that each file is an orphan in turn.
func TestCallsOnAnOrphanThatIsReclaimedGetNoESTALE(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		var done atomic.Bool
		var group sync.WaitGroup
		calls := callsOnOneName(Path("name"))
		for _, what := range []string{"chmod", "truncate", "stat", "O_PATH", "link"} {
			group.Go(func() {
				for !done.Load() {
					if err := calls[what](); err != nil {
						e.Errorf("%s: %v", what, err)
						return
					}
					_ = os.Remove(Path("name.link"))
				}
			})
		}
		for range Fewer(100) {
			a := login(e)
			a.Try("open", Path("name"), Exclusive, 0o600)
			a.Kill()
		}
		done.Store(true)
		group.Wait()
		e.Equal("there were reclaims", e.Status().Totals.Reclaimed.Count > 0, true)
	})
}

func TestPathDescriptorOutlastsItsFile(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		e.Leak("file")
		fd, err := unix.Open(Path("file"), unix.O_PATH|unix.O_CLOEXEC, 0)
		e.Must(err)
		e.Run(Shmgc, "mount", "-o", "remount,"+Quick)
		e.Collected("file")
		var st unix.Stat_t
		e.Equal("fstat", []any{unix.Fstat(fd, &st), st.Nlink}, []any{nil, 0})
		_, err = unix.Open(fmt.Sprint("/proc/self/fd/", fd), unix.O_RDONLY, 0)
		e.Equal("reopening", err, unix.ENOENT)
	})
}

// The child that allocates for another cgroup starts with a copy of each of the daemon's descriptors.
func TestTruncateBesideAnotherCgroupsFallocate(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("grace=1h")
		e.Leak("orphan")
		other := e.MemoryCgroup(64 << 20).Actor()
		fd := other.Do("shm_open", "pool", Exclusive, 0o600)
		for range Fewer(200) {
			other.Say("fallocate", fd, 4096)
			for range 5 {
				e.Must(os.Rename(Path("orphan"), Path("renamed"))) // each has the lease taken again
				e.Must(os.Truncate(Path("renamed"), 100))
				e.Must(os.Rename(Path("renamed"), Path("orphan")))
			}
			other.Answer()
		}
	}, Passthrough, Cached)
}
