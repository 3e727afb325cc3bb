package files

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/control/report"
)

// Pin exempts a file, or all below a directory, from collection, or ends that.
func (t *Table) Pin(id uint64, pinned bool, viewer report.Viewer) error {
	var st unix.Stat_t
	n, err := t.Stat(id, &st)
	if err != nil {
		return err
	}
	if !viewer.Owns(st.Uid) {
		return unix.EPERM
	}
	t.config.Collector.Pin(&n.Object, pinned)
	if n.IsDir() {
		t.config.Collector.Reconsider()
	}
	return nil
}
