package report

import (
	"cmp"
	"maps"
	"slices"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/history"
)

// top is how many leakers and users a status names.
const top = 10

// Leakers returns the viewer's programs that have leaked most.
func Leakers(past *history.History, viewer Viewer) []control.Leaker {
	return LeakersAt(past, viewer, func(place.Place) bool { return true })
}

// LeakersAt is Leakers of the places that are chosen.
func LeakersAt(past *history.History, viewer Viewer, isChosen func(place.Place) bool) []control.Leaker {
	most := []control.Leaker{}
	for _, l := range past.Leakers() {
		if len(most) < top && viewer.Owns(l.UID) && isChosen(l.Place) {
			most = append(most, control.Leaker{Comm: l.Comm, UID: l.UID, Usage: control.Usage(l.Usage), Place: l.Place})
		}
	}
	return most
}

// Users returns the owners who take the most memory, as far as the viewer may see them.
func Users(files, segments control.ByUser, viewer Viewer) []control.User {
	owners := control.ByUser{}
	maps.Copy(owners, files)
	maps.Copy(owners, segments)
	all := []control.User{}
	for uid := range owners {
		if viewer.Owns(uid) {
			all = append(all, control.User{UID: uid, Files: files[uid], Segments: segments[uid]})
		}
	}
	slices.SortFunc(all, func(a, b control.User) int {
		return cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), cmp.Compare(a.UID, b.UID))
	})
	return all[:min(len(all), top)]
}
