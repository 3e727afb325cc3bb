package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
)

func crowdedStatus() control.Status {
	s := control.Status{Engine: control.EngineWatch, All: true, ProcessFeed: true}
	for i := range 500 {
		one := control.Tmpfs{Size: 64 << 20, Free: 64<<20 - int64(i)<<12, Options: "collect=crashed"}
		one.Workload = place.Workload{Namespace: "prod", Pod: fmt.Sprint("web-", i)}
		switch {
		case i == 7:
			one.Options, one.Wishes = "collect=crashed,keep=rare", []control.Wish{{From: "SHMGC_WATCH", Value: "keep=rare"}}
		case i == 8:
			s.Unwatched = append(s.Unwatched, control.Unwatched{Place: one.Place, Detail: "its policy is not known yet"})
		case i%2 == 0:
			one.Options, one.Wishes = "collect=dead", []control.Wish{{From: "the annotation shmgc/watch", Value: "collect=dead"}}
		default:
			s.Unwatched = append(s.Unwatched, control.Unwatched{Place: one.Place, Detail: "it has not opted in"})
		}
		s.Watched = append(s.Watched, one)
	}
	return s
}

func TestStatusOfManyContainersIsShortAndShowsWhatStandsOut(t *testing.T) {
	var out strings.Builder
	s := crowdedStatus()
	Terminal{Columns: 80}.Status(&out, control.Everywhere, s, time.Now())
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"watched prod/web-499: 1.9 MiB of 64 MiB in use prod/web-498", "and 490 more",
		"policy prod/web-7: collect=crashed, keep=rare (the node's, and keep=rare from SHMGC_WATCH)",
		"and 246 more: collect=dead (the node's, and collect=dead from the annotation shmgc/watch)",
		"unwatched prod/web-8: its policy is not known yet", "and 246 more: it has not opted in",
	} {
		if !strings.Contains(words, want) || strings.Count(out.String(), "\n") > 40 {
			t.Fatalf("want %q within 40 lines, got:\n%s", want, &out)
		}
	}
	out.Reset()
	s.Where = control.Where{"*"}
	Terminal{}.Status(&out, control.Everywhere, s, time.Now())
	if sizes, policies := strings.Count(out.String(), "in use"), strings.Count(out.String(), "(the node's"); sizes != 500 || policies != 500 {
		t.Errorf("--where shows %d sizes and %d policies", sizes, policies)
	}
}

func TestRollUpKeepsContainersOfOneNameApart(t *testing.T) {
	var entries []control.Entry
	for i := range 60 {
		entries = append(entries, control.Entry{Name: control.NameOf(fmt.Sprint("data/", i)), Place: place.Place{Where: "web-0", Tmpfs: fmt.Sprint(i % 2)}})
	}
	var out strings.Builder
	Terminal{}.RolledUp(&out, slices.Values(entries), true, time.Now())
	if strings.Count(out.String(), "[web-0] data/  30 files") != 2 {
		t.Errorf("got:\n%s", &out)
	}
}

func TestAskIsQuotedForWhereItGoes(t *testing.T) {
	const value = `keep="it's",keep=5%*`
	for of, want := range map[place.Workload]string{
		{Pod: "p"}:          "metadata:\n  annotations:\n" + `    N: "keep=\"it's\",keep=5%*"`,
		{Unit: "u.service"}: "[Service]\n" + `Environment="N=keep=\"it's\",keep=5%%*"`,
		{Container: "c"}:    `N='keep="it'\''s",keep=5%*'`,
		{Job: "1"}:          `export N='keep="it'\''s",keep=5%*'`,
	} {
		if _, lines := asking(of, control.Ask{Name: "N", Value: value}); strings.Join(lines, "\n") != want {
			t.Errorf("%v: got %s, want %s", of, lines, want)
		}
	}
}
