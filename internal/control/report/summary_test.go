package report

import (
	"testing"

	"shmgc/internal/base/place"
	"shmgc/internal/history"
)

func TestRowOfAnEarlierReleaseGoesByItsHostName(t *testing.T) {
	shop, blog := place.Workload{Namespace: "shop", Pod: "web-0"}, place.Workload{Namespace: "blog", Pod: "web-0"}
	at := place.Place{Where: "web-0", Workload: shop, Tmpfs: "1"}
	for of, want := range map[place.Place]bool{
		{Where: "web-0"}: true, {Where: "web-0", Workload: shop}: true, {Where: "web-0", Workload: blog}: false, {Where: "db"}: false,
	} {
		if got := isOfWorkload(&history.Row{Group: history.Group{Place: of}}, at); got != want {
			t.Errorf("a row of %v: got %v", of, got)
		}
	}
}
