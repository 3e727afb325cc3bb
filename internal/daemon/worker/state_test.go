package worker

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/gc"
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

// fixture returns a journal that a real mount has saved, as read from its supervisor's
// memory file. Every later release must read it whole. Format 1 is from commit
// 9371348, 2 from 3da0d01, and 3 from d5d1f40. Each has unlink_window=876000h, so that
// its removed names do not lapse with this machine's uptime.
func fixture(t testing.TB, format int) []byte {
	log, err := os.ReadFile(fmt.Sprintf("testdata/format-%d.state", format))
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func TestFormat1IsReadWhole(t *testing.T) {
	p, err := restored(t, fixture(t, 1))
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

// knownIn says what a journal knows of each name.
func knownIn(t *testing.T, log []byte) map[string]string {
	names, pids, facts := map[uint64]string{}, map[uint64]int{}, map[uint64][]string{}
	note := func(key uint64, fact ...any) { facts[key] = append(facts[key], fmt.Sprint(fact...)) }
	err := journal.Replay(log, false, func(record journal.Record) error {
		switch r := record.(type) {
		case *journal.Name:
			names[r.Node] = r.Base
		case *journal.Segment:
			names[r.Serial] = "sysv"
		case *journal.Holder:
			pids[r.Key] = r.PID
		case *journal.Hold:
			note(r.Ref.Key, "held by ", pids[r.Holder])
		case *journal.Pin:
			note(r.Ref.Key, "pinned while ", pids[r.Holder])
		case *journal.Bound:
			note(r.Node, "bound")
		case *journal.Object:
			if gc.Flags(r.Flags)&gc.Pinned != 0 {
				note(r.Ref.Key, "pinned")
			}
			if gc.Flags(r.Flags)&gc.Data != 0 {
				note(r.Ref.Key, "plain")
			}
		}
		return nil
	})
	if err != nil {
		t.Fatalf("what was saved again is unreadable: %v", err)
	}
	known := map[string]string{}
	for key, name := range names {
		slices.Sort(facts[key])
		known[name] = strings.Join(facts[key], ", ")
	}
	return known
}

func TestFormats2And3AreReadWhole(t *testing.T) {
	for format, want := range map[int]map[string]string{
		2: {"held": "held by 35", "pinned": "held by 35, pinned", "plain": "held by 35, plain", "sysv": "held by 35"},
		3: {
			"held": "held by 36", "pinned": "held by 36, pinned", "plain": "held by 36, plain", "sysv": "held by 36",
			"released": "held by 36", "dir": "held by 36, pinned while 36", "socket": "bound, held by 36",
		},
	} {
		log := fixture(t, format)
		for range 2 { // what it saves afresh must be as good
			p, err := restored(t, log)
			if err != nil {
				t.Fatalf("format %d: %v", format, err)
			}
			log = rewritten(p)
			if got := knownIn(t, log); !maps.Equal(got, want) {
				t.Errorf("format %d: got %q, want %q", format, got, want)
			}
			// Those releases took slips of typing for globs.
			if !slices.Equal(p.config.Keep, []string{"index-* dry_run", `\'odd`}) {
				t.Errorf("format %d: the options are %v", format, p.config)
			}
			totals := p.history.Totals()
			_, forgiven := p.history.Recall(history.KeyOf(store.RootID, "unlinked"))
			if totals.CollectedFiles != (history.Usage{Count: 1, Bytes: 4096}) || totals.Forgiven != 1 || !forgiven {
				t.Errorf("format %d: got %+v, forgiven %v", format, totals, forgiven)
			}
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
	for format := 1; format <= 3; format++ {
		f.Add(fixture(f, format))
	}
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
