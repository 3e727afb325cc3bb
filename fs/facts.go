package fs

import (
	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// tellAhead reports what a caller is about to do to n, where that may change its
// kind. It commits at once, since a successor could not tell what the file was like before.
func (f *filesystem) tellAhead(n *files.Node, act gc.Act, caller proc.Thread) {
	before := n.Flags
	f.table.Tell(n, act, holders.Sighting{Holder: f.Holders.Caller(caller)})
	if n.Flags != before {
		f.State.Commit()
	}
}
