package lease

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// An open looks its name up first, and meets the lease only afterwards. If the
// name is unlinked in between, the opener gets a file that nobody else can find.
// A mount sees both steps. Elsewhere, a Removal takes the name away, gives such
// an open some time to arrive, and puts the name back if one does.

// StragglerTime outlasts the wait for a processor on all but a swamped machine.
const StragglerTime = 100 * time.Millisecond

// Removal is the removal of a file in two steps.
type Removal struct {
	file  *File
	names []setAside
	wait  time.Duration
	due   time.Time
}

type setAside struct {
	dir         int
	name, alias string
}

// Remove begins to remove a file whose lease was granted, with so long a wait
// for stragglers. Finish closes the file.
func Remove(f *File, wait time.Duration) *Removal { return &Removal{file: f, wait: wait} }

// Due reports whether the wait for stragglers is over.
func (r *Removal) Due() bool { return !time.Now().Before(r.due) }

// Await sleeps until then.
func (r *Removal) Await() { time.Sleep(time.Until(r.due)) }

// alias returns a hidden name for the file to have while it is being removed.
func (f *File) alias() string {
	return fmt.Sprintf(".shmgc-removing-%d-%d", f.Stat.Ino, time.Now().UnixNano())
}

// SetAside renames one of the file's names to a hidden one, and takes over the
// descriptor of its directory.
func (r *Removal) SetAside(dir int, name string) error {
	alias := r.file.alias()
	err := r.file.IsAt(dir, name)
	if err == nil && !r.file.Intact() {
		err = ErrWanted
	}
	if err == nil {
		err = unix.Renameat2(dir, name, dir, alias, unix.RENAME_NOREPLACE)
	}
	if err != nil {
		unix.Close(dir)
		return err
	}
	r.names = append(r.names, setAside{dir, name, alias})
	r.due = time.Now().Add(r.wait)
	return nil
}

// Finish waits for stragglers, and then unlinks the names that were set aside.
// If anybody came it is Cancel instead, and returns ErrWanted.
func (r *Removal) Finish() error {
	r.Await()
	for len(r.names) > 0 {
		first := r.names[0]
		if err := r.file.Unlink(first.dir, first.alias); err != nil {
			return r.Cancel(err)
		}
		unix.Close(first.dir)
		r.names = r.names[1:]
	}
	r.file.Close()
	return nil
}

// Cancel puts the names back and closes the file. It returns cause, unless a
// name could not be put back.
func (r *Removal) Cancel(cause error) error {
	defer r.file.Close()
	var failed error
	for _, n := range r.names {
		if err := unix.Renameat2(n.dir, n.alias, n.dir, n.name, unix.RENAME_NOREPLACE); err != nil {
			failed = errors.Join(failed, fmt.Errorf("it is left as %s: %w", n.alias, err))
		}
		unix.Close(n.dir)
	}
	if failed != nil {
		return failed
	}
	return cause
}
