package watch

import (
	"cmp"
	"encoding/json"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/report"
)

// ListPage answers control.AttrListPage. It lists the viewer's files below a
// directory of one filesystem, or on all for 0.
func (e *Engine) ListPage(r control.Request, viewer report.Viewer) ([]byte, error) {
	var page control.WatchedPage
	if json.Unmarshal([]byte(r.Value), &page.Next) != nil {
		return nil, unix.EINVAL
	}
	at := &page.Next
	if *at == (control.Bookmark{}) {
		e.selected(r.Filesystem) // so that the listing is up to date
	}
	sites := slices.DeleteFunc(e.sites(), func(s *site) bool {
		return !s.isMeantBy(r.Filesystem) || s.filesystem < at.Filesystem
	})
	if len(sites) == 0 {
		return json.Marshal(control.WatchedPage{Done: true})
	}
	s := slices.MinFunc(sites, func(a, b *site) int { return cmp.Compare(a.filesystem, b.filesystem) })
	if s.filesystem != at.Filesystem {
		*at = control.Bookmark{Filesystem: s.filesystem}
	}
	siteDone := true // also if it cannot be reached
	e.visit([]*site{s}, func(s *site) {
		e.config.State.Do(func() { page.Items, siteDone = s.table.ListBelow(s.idOfInode(r.Inode), at, viewer) })
	})
	for i := range page.Items {
		page.Items[i].Place = s.placeOfEntry(page.Items[i])
	}
	if siteDone {
		*at, page.Done = control.Bookmark{Filesystem: s.filesystem + 1}, len(sites) == 1
	}
	return json.Marshal(page)
}
