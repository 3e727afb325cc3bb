package watch

import (
	"shmgc/internal/control"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/holders"
	"shmgc/internal/linux/mounts"
)

// Reaching a site takes a thread and a copy of its mount, and a node is scraped all
// day. But most sites are idle. One that has not been reached for anything else since
// its last census, and has as much space in use, is taken to have the same files. Their
// states are worked out anew. No event tells of a write through a mapping, hence the space.

// measurement is what a census of a site found.
type measurement struct {
	space store.Space
	roll  files.Roll
}

// measure takes a census of each of sites that can be reached, and calls fn for it.
func (e *Engine) measure(sites []*site, fn func(*site, *measurement)) {
	e.visit(sites, func(s *site) {
		m := &measurement{}
		e.config.State.Do(func() { s.reach.measured = m }) // first, so that a use meanwhile voids it
		space := s.store.Space()
		roll := s.table.Count()
		e.config.State.Do(func() {
			m.space, m.roll = space, roll
			fn(s, m)
		})
	})
}

// DescribeForScrape is root's Describe of all sites, but reaches only those that may have changed.
// It may miss a chown, or that one file has grown by what another has shrunk.
func (e *Engine) DescribeForScrape(status *control.Status) {
	sites := e.selected(0)
	unchanged := e.unchangedSites()
	var others []*site
	for _, s := range sites {
		if m := unchanged[s]; m != nil && m == s.reach.measured && !s.isEnded() {
			s.addTo(status, m.space, s.table.Recount(m.roll), true)
		} else {
			others = append(others, s)
		}
	}
	e.measure(others, func(s *site, m *measurement) { s.addTo(status, m.space, m.roll, e.config.Dir == "") })
	status.Unwatched = e.listUnwatched(0)
}

// unchangedSites returns the measurements whose space is still the same. It steps aside.
func (e *Engine) unchangedSites() map[*site]*measurement {
	unchanged, users := map[*site]*measurement{}, map[*site]int{}
	for _, v := range e.discovery.views() {
		if v.site == nil || v.site.reach.measured == nil {
			continue
		}
		if m := v.site.reach.measured; m.roll.CanRecount() && m.space.Size > 0 { // without a size the kernel does not count
			unchanged[v.site], users[v.site] = m, v.eldest
		}
	}
	holders.Background(e.config.State).Aside(func() {
		for s, m := range unchanged {
			st, err := mounts.StatShm(users[s], s.device)
			if err != nil || mounts.FilesystemID(&st) != s.filesystem || store.SpaceOf(&st) != m.space {
				delete(unchanged, s)
			}
		}
	})
	return unchanged
}
