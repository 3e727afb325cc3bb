package files

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/history"
)

// Describe implements collector.Describer.
func (t *Table) Describe(id uint64) (history.Subject, uint32) {
	n := t.nodes[id]
	st := unix.Stat_t{Uid: n.Owner, Mode: uint32(n.Type)}
	_, _ = t.Stat(id, &st) // or else its size is not known
	path := ""
	if len(n.Names) > 0 {
		path, _ = t.Path(n.Names[0])
	}
	return subject(path, &st), 0
}
