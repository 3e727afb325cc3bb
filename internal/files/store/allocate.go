package store

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// charger knows the daemon's own memory cgroup, and where the others are.
type charger struct {
	once            sync.Once
	own             proc.Cgroups
	unified, memory proc.Hierarchy
}

// Range is the arguments of fallocate.
type Range struct {
	Mode           uint32
	Offset, Length int64
	// Abandoned is asked now and then during a long allocation. Once it holds, that
	// is undone and fails with EINTR.
	Abandoned func() bool
}

// longAllocation is the length from which a killed caller would notice the wait.
const longAllocation = 64 << 20

// Allocate is fallocate on the daemon's own account. tmpfs stops and undoes an
// allocation only for a process that is killed, so a child makes a long one.
func Allocate(fd int, r Range) (err error) {
	if r.Length >= longAllocation {
		if err := allocateInChild(-1, -1, fd, r); !errors.Is(err, errCannotJoin) {
			return err
		}
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(fd, r.Mode, r.Offset, r.Length)
	}
	return err
}

// SameAccount reports whether a thread's memory is charged where the daemon's is.
func (s *Store) SameAccount(theirs proc.Cgroups) bool {
	c := &s.charger
	c.once.Do(func() {
		c.own, _ = proc.ReadCgroups(os.Getpid())
		c.unified, c.memory = proc.Hierarchies()
	})
	if c.own.Memory != "" {
		return theirs.Memory == c.own.Memory
	}
	return theirs.Unified == c.own.Unified
}

// AllocateFor is fallocate on the account of another memory cgroup. The kernel
// charges whoever makes the call, so a child of the daemon makes it from inside
// that cgroup. If that passes the cgroup's limit the child is the OOM killer's
// first choice, tmpfs undoes the allocation, and the result is ENOMEM.
// It is safe for concurrent use, after SameAccount.
func (s *Store) AllocateFor(theirs proc.Cgroups, fd int, r Range) error {
	c := &s.charger
	hierarchy, path, members := c.unified, theirs.Unified, "cgroup.procs"
	if c.own.Memory != "" {
		hierarchy, path, members = c.memory, theirs.Memory, "tasks"
	}
	dir, err := hierarchy.Open(path)
	if err != nil {
		return s.extend(fd, r)
	}
	defer unix.Close(dir)
	// Starting in the cgroup is much faster than moving there, but needs v2
	// and room under the cgroup's pids.max.
	err = errCannotJoin
	if c.own.Memory == "" {
		err = allocateInChild(dir, -1, fd, r)
	}
	if errors.Is(err, errCannotJoin) {
		if join, openErr := unix.Openat(dir, members, unix.O_WRONLY|unix.O_CLOEXEC, 0); openErr == nil {
			defer unix.Close(join)
			err = allocateInChild(-1, join, fd, r)
		}
	}
	if errors.Is(err, errCannotJoin) {
		return s.extend(fd, r)
	}
	return err
}

// extend stands in for fallocate when the caller's cgroup is out of reach. It
// checks the space and sets the size; the pages are charged to whoever touches them.
func (s *Store) extend(fd int, r Range) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if r.Length-st.Blocks*512 > s.Space().Free {
		return unix.ENOSPC
	}
	if end := r.Offset + r.Length; r.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 && end > st.Size {
		return unix.Ftruncate(fd, end)
	}
	return nil
}
