package files

import (
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
)

// CreationFlags returns the flags of a file that is made in dir by an open with these flags.
func (t *Table) CreationFlags(dir *Node, openFlags uint32) gc.Flags {
	access := openFlags & unix.O_ACCMODE
	return gc.Creation{
		Read: access != unix.O_WRONLY, Write: access != unix.O_RDONLY,
		NoFollow: openFlags&unix.O_NOFOLLOW != 0, InRoot: dir == t.Root,
	}.Flags()
}

// Sizing records that a caller is about to give the empty file n a size.
func (t *Table) Sizing(n *Node, caller proc.Thread) { t.reclassify(n, n.Flags.Sized(), caller) }

// Renaming records that a caller is about to rename n, which is like st.
func (t *Table) Renaming(n *Node, st *unix.Stat_t, caller proc.Thread) {
	if st.Blocks == 0 {
		t.reclassify(n, n.Flags.RenamedUntouched(), caller)
	}
}

// reclassify sets n's flags if the caller is its maker. That is committed at
// once, since a successor could not tell what the file was like before.
func (t *Table) reclassify(n *Node, flags gc.Flags, caller proc.Thread) {
	if flags != n.Flags && n.Maker.Alive() && t.config.Holders.Caller(caller) == n.Maker {
		t.config.Collector.SetFlags(&n.Object, flags)
		t.config.State.Commit()
	}
}

// Linked records that a caller has given n, which is like st, another name.
func (t *Table) Linked(n *Node, name Name, st *unix.Stat_t, caller proc.Thread) {
	from := ""
	if len(n.Names) > 0 {
		from = n.Names[0].Base
	}
	t.reclassify(n, n.Flags.Linked(from, name.Base, st.Size), caller)
	t.GainedName(n, name)
	t.config.Collector.Changed(&n.Object)
}

// GuessKinds follows the Restore of a journal that does not tell segments from
// plain files. A file counts as plain unless it looks like a segment.
func (t *Table) GuessKinds() {
	for _, n := range t.nodes {
		if !n.Collectable() {
			continue
		}
		t.config.Collector.GuessEnding(&n.Object)
		var st unix.Stat_t
		_, err := t.Stat(n.ID, &st)
		switch {
		case err != nil || n.Flags&gc.Plain != 0 || st.Size == 0 || len(n.Names) == 0:
			t.config.Collector.AssumePlain(&n.Object)
		case strings.HasPrefix(n.Names[0].Base, "sem.") && st.Size <= 32:
			t.config.Collector.Mark(&n.Object, gc.Semaphore)
		case st.Size%4096 != 0 && st.Blocks*512 >= st.Size: // neither whole pages nor sparse
			t.config.Collector.AssumePlain(&n.Object)
		}
	}
}
