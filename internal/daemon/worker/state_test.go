package worker

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/internal/files/store"
	"shmgc/internal/history"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// restored returns parts that have read log and are not started, so that they touch nothing.
func restored(t testing.TB, log []byte) (p *parts, err error) {
	var fds [2]int
	for i := range fds {
		if fds[i], err = unix.MemfdCreate("state", unix.MFD_CLOEXEC); err != nil {
			t.Fatal(err)
		}
	}
	j, err := journal.Open(fds)
	if err == nil {
		p, err = assemble(mountopts.Default(), j, slog.New(slog.DiscardHandler), false, fuseEngine(fs.Config{Store: store.New(-1)}))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.discard()
		j.Close()
	})
	return p, p.state.Restore(log, false)
}

// rewritten returns the journal that p writes afresh.
func rewritten(p *parts) []byte {
	p.state.Rewrite()
	saved, _ := p.state.Journal.Saved()
	return slices.Clone(saved)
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
	p, err := restored(t, format1(t))
	if err != nil {
		t.Fatal(err)
	}
	// What it saves afresh must be as good.
	again, err := restored(t, rewritten(p))
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range []*parts{p, again} {
		totals := p.history.Totals()
		_, forgiven := p.history.Recall(history.KeyOf(store.RootID, "unlinked"))
		if p.holders.Len() != 1 || totals.CollectedFiles != (history.Usage{Count: 1, Bytes: 4096}) || totals.Forgiven != 1 ||
			len(p.config.Keep) != 1 || p.segments.Object(2) == nil || !forgiven {
			t.Errorf("got %+v, forgiven %v", totals, forgiven)
		}
	}
}

// holdsIn returns the objects and holds that a journal records, in a fixed order.
func holdsIn(t *testing.T, log []byte) (all []string) {
	err := journal.Replay(log, false, func(record journal.Record) error {
		switch record.(type) {
		case *journal.Object, *journal.Hold:
			all = append(all, fmt.Sprintf("%+v", record))
		}
		return nil
	})
	if err != nil {
		t.Fatalf("what was saved again is unreadable: %v", err)
	}
	slices.Sort(all)
	return all
}

// Whatever is accepted must be a sound state, and must lose no hold and no flag
// on its way to the next worker. The checksums are put right, so that the damage
// reaches the code behind them.
func FuzzRestore(f *testing.F) {
	f.Add(format1(f))
	f.Fuzz(func(t *testing.T, log []byte) {
		log = append([]byte{}, log...)
		for rest := log; len(rest) > 8 && int(binary.LittleEndian.Uint32(rest)) <= len(rest)-8; {
			body := rest[8:][:binary.LittleEndian.Uint32(rest)]
			binary.LittleEndian.PutUint32(rest[4:], crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
			rest = rest[8+len(body):]
		}
		p, err := restored(t, log)
		if err != nil {
			return
		}
		if err := p.state.Check(); err != nil {
			t.Fatal(err)
		}
		saved := rewritten(p)
		next, err := restored(t, saved)
		if err != nil {
			t.Fatalf("the next worker cannot read it: %v", err)
		}
		if before, after := holdsIn(t, saved), holdsIn(t, rewritten(next)); !slices.Equal(before, after) {
			t.Errorf("%v became %v", before, after)
		}
	})
}
