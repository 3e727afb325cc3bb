package history

import (
	"encoding/json"
	"testing"

	"shmgc/internal/base/place"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

func leak(at place.Place, bytes int64) Event {
	return Event{Type: Collect, Subject: Subject{Kind: File, Allocated: bytes, Place: at}}
}

// successor returns a History that has taken over the sums of h, after it has replayed one event of before.
func successor(t *testing.T, h *History, replayed Event) *History {
	t.Helper()
	text, _ := json.Marshal(sums{h.totals, h.Leakers(), h.byTmpfs})
	next := New(state.New(nil), nil, nil)
	next.count(replayed)
	if err := next.Restore(&journal.Totals{JSON: string(text)}); err != nil {
		t.Fatal(err)
	}
	return next
}

func TestSumsOfATmpfsEndWithIt(t *testing.T) {
	ended, living := place.Place{Tmpfs: "1"}, place.Place{Tmpfs: "2"}
	h := New(state.New(nil), nil, nil)
	h.count(leak(ended, 1))
	h.count(leak(living, 2))
	h.ForgetEnded(func(tmpfs string) bool { return tmpfs == living.Tmpfs })
	h = successor(t, h, leak(ended, 1))
	if len(h.byTmpfs) != 1 || h.TotalsOf("2").CollectedFiles != (Usage{1, 2}) || h.Totals().CollectedFiles != (Usage{2, 3}) {
		t.Errorf("got %+v, and in all %+v", h.byTmpfs, h.Totals())
	}
}
