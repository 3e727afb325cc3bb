package report

import (
	"testing"

	"shmgc/internal/control"
	"shmgc/internal/history"
)

func TestAskKeepsWhatIsAskedAndIsUnderstood(t *testing.T) {
	variable := func(value string) history.Wish { return history.Wish{From: "SHMGC_WATCH", Value: value} }
	annotation := history.Wish{From: "the annotation shmgc/watch", Value: "grace=1m"}
	for _, c := range []struct {
		wishes []history.Wish
		isPod  bool
		option string
		want   control.Ask
	}{
		{nil, true, "keep=a*", control.Ask{Name: "shmgc/watch", Value: "keep=a*"}},
		{[]history.Wish{variable("on"), annotation}, true, "keep=a*", control.Ask{Name: "shmgc/watch", Value: "grace=1m,keep=a*"}},
		{[]history.Wish{variable("scratch=t*")}, true, "keep=a*", control.Ask{Name: "shmgc/watch", Value: "scratch=t*,keep=a*"}},
		{[]history.Wish{variable(`"dry_run"`)}, false, "keep=a*", control.Ask{Name: "SHMGC_WATCH", Value: "dry_run,keep=a*"}},
		{[]history.Wish{variable(`keep="b,c"`)}, false, "keep=a*", control.Ask{Name: "SHMGC_WATCH", Value: `keep="b,c",keep=a*`}},
		{[]history.Wish{variable("keep=a*,on")}, false, "keep=a*", control.Ask{Name: "SHMGC_WATCH", Value: "keep=a*,on"}},
		{[]history.Wish{variable("scratch=a*,on")}, false, "keep=a*", control.Ask{Name: "SHMGC_WATCH", Value: "on,keep=a*"}},
		{[]history.Wish{variable("on"), variable("dry_run")}, false, "keep=a*", control.Ask{Name: "SHMGC_WATCH", Value: "keep=a*", Adds: true}},
		{nil, false, "keep=0x0000002a", control.Ask{Name: "SHMGC_WATCH", Value: "keep_plain"}}, // the first would count as off
		{[]history.Wish{{Value: "off"}}, true, "keep=a*", control.Ask{}},
	} {
		a, row := newAsker(c.wishes, c.isPod), &history.Row{}
		a.cover(row, []string{c.option, "keep_plain"})
		var got control.Ask
		if a.covers[row] {
			got = a.Ask
		}
		if got != c.want {
			t.Errorf("%v and %s: got %+v, want %+v", c.wishes, c.option, got, c.want)
		}
	}
}
