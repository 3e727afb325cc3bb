package holders

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// Named returns the living process of a pidfd that the caller has open, or ESRCH.
func (t *Table) Named(r Request, pidfd int) (*Holder, error) {
	var p proc.Process
	err := proc.ErrStuck
	r.Aside(func() { p, err = proc.OpenNamed(r.Thread().ID, pidfd) })
	if err != nil {
		return nil, unix.ESRCH
	}
	t.Reap()
	h := t.adopt(p, r.Thread().UID)
	if h == nil {
		return nil, unix.ENFILE
	}
	return h, nil
}
