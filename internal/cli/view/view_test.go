package view

import (
	"slices"
	"strings"
	"testing"
	"time"

	"shmgc/internal/control"
)

func TestWrapCountsCellsAndNotBytes(t *testing.T) {
	got := Terminal{Columns: 12}.Wrap("数据 数据 données x", 2)
	if want := "数据 数据\n  données x"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestListCutsNothingOffAndEscapesNames(t *testing.T) {
	now := time.Now()
	holder := control.Process{PID: 7, Comm: "a\x1bb"}
	entries := []control.Entry{
		{Name: control.NameOf("small\n"), Size: 1, State: control.StateKept, Reason: strings.Repeat("a long reason ", 6) + "end", Modified: now},
		{Name: control.NameOf("large"), Size: 2048, State: control.StateHeld, Holders: slices.Repeat([]control.Process{holder}, 5), Holding: 9, Modified: now},
	}
	var listing Listing
	listing.Add(entries[0])
	listing.Add(entries[1])
	listing.Sort()
	var out strings.Builder
	Terminal{Columns: 80}.List(&out, listing.All(), now)
	words := strings.Join(strings.Fields(out.String()), " ")
	if want := `large a\x1bb[7] a\x1bb[7] a\x1bb[7] +6 1 B`; !strings.Contains(words, want) || !strings.HasSuffix(words, `small\n `+entries[0].Reason) {
		t.Errorf("got:\n%s", &out)
	}
	for line := range strings.Lines(out.String()) {
		if len(line) > 81 {
			t.Errorf("too long: %s", line)
		}
	}
}

func TestEventIsOneLineInAPipe(t *testing.T) {
	var out strings.Builder
	Terminal{}.Event(&out, control.Event{
		Type: control.EventReclaim, Name: control.NameOf("a\nb"), Size: 4096,
		LastHolder: &control.Process{PID: 3, Comm: "old", Ended: "signal SIGKILL"}, By: &control.Process{PID: 4, Comm: "new"},
	})
	want := `4.0 KiB  a\nb  last holder old[3] ended with signal SIGKILL; in the way of new[4]` + "\n"
	if !strings.HasSuffix(out.String(), want) || strings.Count(out.String(), "\n") != 1 {
		t.Errorf("got %q", &out)
	}
}

func TestStatusBarKeepsItsLengthAndShowsEveryState(t *testing.T) {
	s := control.Status{Size: 1 << 30}
	s.Files.Held.Bytes, s.Files.Orphan.Bytes, s.Files.Kept.Bytes = 1<<30-2, 1, 1
	var out strings.Builder
	Terminal{}.space(&out, s)
	bar, _, _ := strings.Cut(out.String(), " ")
	if len(bar) != 62 || !strings.Contains(bar, "#!=") {
		t.Errorf("got %s", bar)
	}
}
