package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/state/journal"
)

// Rename is sent for rename and renameat2, with both directories locked.
func (f *filesystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	if in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return fuse.EINVAL
	}
	return f.status(&in.InHeader, f.rename(f.Conn.Request(&in.InHeader), in, oldName, newName))
}

func (f *filesystem) rename(r *fusedev.Request, in *fuse.RenameIn, oldName, newName string) error {
	f.useDirectory(r, in.Newdir)
	var intrusion *files.Intrusion
	if in.Flags == 0 {
		intrusion = f.intrusionAt(r, in.Newdir, newName)
	}
	oldDir, err := f.table.Borrow(in.NodeId)
	if err != nil {
		return err
	}
	defer oldDir.Close()
	newDir, err := f.table.Borrow(in.Newdir)
	if err != nil {
		return err
	}
	defer newDir.Close()
	from, to := oldDir.Name(oldName), newDir.Name(newName)
	move := func(flags uint32) error { return unix.Renameat2(oldDir.FD, oldName, newDir.FD, newName, uint(flags)) }

	var st unix.Stat_t
	source, err := f.table.Expected(oldDir, oldName, &st)
	if err != nil {
		return err
	}
	f.tellAhead(source, f.table.Naming(gc.Renamed, source, to, &st), r.Thread())
	target, err := f.table.Expected(newDir, newName, &st)
	if err == nil && target != source {
		f.replacing(in, source, target)
	}
	switch {
	case err != nil && !errors.Is(err, unix.ENOENT):
		return err
	case target == source:
		return nil
	case in.Flags != 0:
		err = move(in.Flags)
	case target != nil:
		return f.takeName(r, target, to, &st, intrusion, func() error { return move(0) }, func() { f.renamed(in, from, to) })
	default:
		err = move(unix.RENAME_NOREPLACE) // the kernel has checked no right to replace anything
		if errors.Is(err, unix.EEXIST) {
			err = unix.ESTALE
		}
	}
	if err == nil {
		f.renamed(in, from, to)
	}
	return err
}

// replacing comes before source takes the name of target.
func (f *filesystem) replacing(in *fuse.RenameIn, source, target *files.Node) {
	f.table.Replacing(source, target)
	if in.Flags&unix.RENAME_EXCHANGE != 0 {
		f.table.Replacing(target, source)
	}
}

// renamed brings the table in line with a rename.
func (f *filesystem) renamed(in *fuse.RenameIn, from, to files.Name) {
	moved, other := f.table.At(from), f.table.At(to)
	f.table.DropName(from)
	f.table.Renamed(moved, to)
	f.table.Vacated(from.Dir)
	if in.Flags&unix.RENAME_EXCHANGE != 0 {
		f.table.Renamed(other, from)
		// Nothing else would tell a replay that it is done, and it would undo it.
		f.exchanged = in.Unique
		f.State.Journal.Append(&journal.Exchange{Request: in.Unique})
	}
}
