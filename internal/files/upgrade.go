package files

import (
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
)

// Upgrade implements state.Upgrader. Before format 4 nobody knew of sets.
func (t *Table) Upgrade(int) {
	t.blindUntil = proc.TicksNow()
	c := t.config.Collector
	for _, n := range t.nodes {
		for _, name := range n.Names {
			if n.Collectable() && n.IsRegular() && n.Flags&gc.Semaphore == 0 && gc.IsDataName(name.Base) {
				c.Mark(&n.Object, gc.Data)
			}
			t.joinDirectory(n, name)
		}
		if n.Collectable() && n.IsRegular() {
			c.RecallMaker(&n.Object)
		}
		if n.Flags&gc.Data != 0 {
			c.Mark(&n.Object, gc.Unplaced)
		}
	}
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
		case err != nil || n.Flags&(gc.WriteOnly|gc.Data) != 0 || st.Size == 0 || len(n.Names) == 0:
			t.config.Collector.AssumePlain(&n.Object)
		case strings.HasPrefix(n.Names[0].Base, "sem.") && st.Size <= 32:
			t.config.Collector.Mark(&n.Object, gc.Semaphore)
		case st.Size%4096 != 0 && st.Blocks*512 >= st.Size: // neither whole pages nor sparse
			t.config.Collector.AssumePlain(&n.Object)
		}
		for _, name := range n.Names {
			t.joinDirectory(n, name)
		}
	}
}
