package history

import (
	"encoding/json"
	"fmt"
	"slices"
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

func TestLeakersGoByWorkload(t *testing.T) {
	h := New(state.New(nil), nil, nil)
	h.count(leak(place.Place{Where: "web-0", Workload: place.Workload{Namespace: "prod", Pod: "web-0"}}, 8))
	h.count(leak(place.Place{Where: "web-0", Workload: place.Workload{Namespace: "test", Pod: "web-0"}}, 4))
	h.count(leak(place.Place{Where: "4f1c", Workload: place.Workload{Container: "redis"}, Tmpfs: "1"}, 1))
	h = successor(t, h, leak(place.Place{}, 1))
	h.count(leak(place.Place{Where: "77e0", Workload: place.Workload{Container: "redis"}, Tmpfs: "2"}, 1))
	var got []string
	for _, l := range h.Leakers() {
		got = append(got, fmt.Sprint(l.Label(), " ", l.Where, l.Tmpfs, " ", l.Bytes))
	}
	if want := []string{"prod/web-0 web-0 8", "test/web-0 web-0 4", "redis 77e0 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSumsOfAnEarlierReleaseAreTakenOver(t *testing.T) {
	h := New(state.New(nil), nil, nil)
	err := h.Restore(&journal.Totals{JSON: `{"Totals":{"reopened":3},"Leakers":[{"comm":"?","uid":0,"count":2,"bytes":9}]}`})
	h.count(leak(place.Place{}, 1))
	if want := []Leaker{{Comm: "?", Usage: Usage{3, 10}}}; err != nil || h.Totals().Reopened != 3 || !slices.Equal(h.Leakers(), want) {
		t.Errorf("got %+v and %+v (%v)", h.Totals(), h.Leakers(), err)
	}
}
