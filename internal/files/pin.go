package files

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/control/report"
	"shmgc/internal/holders"
)

// Pin exempts a file, or all below a directory, from collection, or ends that.
// Unless while is nil, the pin ends with that process.
func (t *Table) Pin(id uint64, pinned bool, while *holders.Holder, viewer report.Viewer) error {
	var st unix.Stat_t
	n, err := t.Stat(id, &st)
	if err != nil {
		return err
	}
	if !viewer.Owns(st.Uid) {
		return unix.EPERM
	}
	if while != nil {
		return t.config.Collector.PinWhile(&n.Object, while)
	}
	t.config.Collector.Pin(&n.Object, pinned)
	if n.IsDir() {
		t.config.Collector.Reconsider()
	}
	return nil
}
