package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// Fallocate is sent for fallocate, also under passthrough.
func (f *filesystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	h := &in.InHeader
	r := f.Conn.Request(h)
	i, err := f.table.OpenRegular(h.NodeId, unix.O_WRONLY)
	if err != nil {
		return f.status(h, err)
	}
	defer i.Close()
	f.noteChange(i.Node)
	span := store.Range{Mode: in.Mode, Offset: int64(in.Offset), Length: int64(in.Length)}
	i.Node.Large = i.Node.Large || span.Length >= store.Large
	if span.Mode&^unix.FALLOC_FL_KEEP_SIZE != 0 { // only frees, or is refused
		r.AsideOrHere(func() { err = unix.Fallocate(i.FD, span.Mode, span.Offset, span.Length) })
		return f.status(h, err)
	}
	var st unix.Stat_t
	_ = unix.Fstat(i.FD, &st) // cannot fail on an open file
	if span.Mode == 0 {
		f.noteSize(r, i.Node, &st, span.Offset+span.Length)
	}
	f.makeRoom(r, span.Length-min(st.Blocks*512, max(st.Size-span.Offset, 0)), 0)
	err = f.allocate(r, i.FD, span)
	if errors.Is(err, unix.ENOSPC) && !f.Collector.Idle() {
		block := int64(st.Blksize)            //nolint:unconvert // it is an int32 on arm64
		f.makeRoom(r, span.Length+2*block, 0) // less of the range was there than it seemed
		err = f.allocate(r, i.FD, span)
	}
	return f.status(h, err)
}

// allocate allocates pages on the account of the caller's memory cgroup.
func (f *filesystem) allocate(r *fusedev.Request, fd int, span store.Range) error {
	groups, err := proc.ReadCgroups(r.Thread().ID)
	caller := r.Thread().ID
	span.Abandoned = func() bool { return proc.IsBeingKilled(caller) }
	if !f.Store.SameAccount(groups) || err != nil {
		// A frozen cgroup can hold this up for ever, so it never runs under the lock.
		if !r.Aside(func() { err = f.Store.AllocateFor(groups, fd, span) }) {
			return unix.EAGAIN
		}
		return err
	}
	direct := func() { err = store.Allocate(fd, span) }
	if span.Length < store.Large {
		direct()
	} else {
		r.AsideOrHere(direct)
	}
	return err
}
