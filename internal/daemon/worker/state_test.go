package worker

import (
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/files/store"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// restored returns a worker that has read log and is not started, so that it touches nothing.
func restored(t testing.TB, log []byte) (w *worker, err error) {
	var fds [2]int
	for i := range fds {
		if fds[i], err = unix.MemfdCreate("state", unix.MFD_CLOEXEC); err != nil {
			t.Fatal(err)
		}
	}
	w = &worker{log: slog.New(slog.DiscardHandler), store: store.New(-1)}
	j, err := journal.Open(fds)
	if err == nil {
		err = w.assemble(mountopts.Default(), j)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		w.discard()
		j.Close()
	})
	return w, w.collector.Restore(log, false)
}

// format-1.state was saved by a real mount. Every later release must read it whole.
func format1(t testing.TB) []byte {
	log, err := os.ReadFile("testdata/format-1.state")
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func TestFormat1IsReadWhole(t *testing.T) {
	w, err := restored(t, format1(t))
	if err != nil {
		t.Fatal(err)
	}
	// What it saves afresh must be as good.
	w.collector.Begin()
	saved, _ := w.collector.Journal.Saved()
	again, err := restored(t, saved)
	if err != nil {
		t.Fatal(err)
	}
	for _, w := range []*worker{w, again} {
		var s control.Status
		w.collector.Report(&s, 0)
		_, forgiven := w.collector.Recall(collector.KeyOf(store.RootID, "unlinked"))
		if s.Holders != 1 || s.Totals.CollectedFiles != (control.Usage{Count: 1, Bytes: 4096}) || s.Totals.Forgiven != 1 ||
			len(w.collector.Config().Keep) != 1 || w.segments.Thing(2) == nil || !forgiven {
			t.Errorf("got %+v, forgiven %v", s, forgiven)
		}
	}
}

// The checksums are put right, so that the damage reaches the code behind them.
func FuzzRestore(f *testing.F) {
	f.Add(format1(f))
	f.Fuzz(func(t *testing.T, log []byte) {
		log = append([]byte{}, log...)
		for rest := log; len(rest) > 8 && int(binary.LittleEndian.Uint32(rest)) <= len(rest)-8; {
			body := rest[8:][:binary.LittleEndian.Uint32(rest)]
			binary.LittleEndian.PutUint32(rest[4:], crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
			rest = rest[8+len(body):]
		}
		w, err := restored(t, log)
		if err != nil {
			return
		}
		w.collector.Begin()
		saved, _ := w.collector.Journal.Saved()
		if err := journal.Replay(saved, false, func(*journal.Record) error { return nil }); err != nil {
			t.Errorf("what was saved again is unreadable: %v", err)
		}
	})
}
