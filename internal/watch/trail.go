package watch

import (
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/linux/fanotify"
)

// A plain file that is renamed over another takes its holders and its place in a
// set. Several such renames can happen before the watcher looks, and then the files
// in between are gone. A trail carries what is known of them to the files that are left.
//
// The kernel merges events, so it is not known which rename took which name where.
// All that one process has renamed therefore shares a trail, which only keeps more.
// Trails last until the queue is empty, when each of those renames has been heard of.

type trail struct {
	writers  []int                // the pids that have opened files that are gone
	replaced *files.Node          // stands for the files that were renamed over, or is nil
	ends     map[*files.Node]bool // the plain files that the renames have led to
}

// trails are those of one site.
type trails struct {
	byName    map[eventName]*trail
	byRenamer map[int]*trail
	replaced  []*files.Node // are gone, and stay in the table as long as the trails
}

type eventName struct {
	dir  fanotify.Handle
	base string
}

func nameOf(event fanotify.Event) eventName { return eventName{event.Dir, string(event.Name)} }

func (s *site) trails() *trails {
	all := s.engine.trails
	if all[s] == nil {
		all[s] = &trails{byName: map[eventName]*trail{}, byRenamer: map[int]*trail{}}
	}
	return all[s]
}

// trailOf returns the trail under a key, which may be new.
func trailOf[K comparable](trails map[K]*trail, key K) *trail {
	if trails[key] == nil {
		trails[key] = &trail{}
	}
	return trails[key]
}

// noteGoneFile takes in an event about a file that is gone.
func (b batch) noteGoneFile(s *site, event fanotify.Event) {
	b.extend(s, trailOf(s.trails().byName, nameOf(event)), &trail{writers: []int{event.PID}})
}

// noteReplaced takes in that a plain file is gone since another was renamed to its name.
func (b batch) noteReplaced(s *site, event fanotify.Event, old *files.Node) {
	t := s.trails()
	t.replaced = append(t.replaced, old)
	b.extend(s, trailOf(t.byName, nameOf(event)), &trail{replaced: old})
}

// followRename takes in a rename from or to a name. That leads to n by now, which may be nil.
func (b batch) followRename(s *site, event fanotify.Event, n *files.Node) {
	t, name := s.trails(), nameOf(event)
	renamers, names := trailOf(t.byRenamer, event.PID), trailOf(t.byName, name)
	if event.Mask&unix.FAN_MOVED_TO != 0 {
		b.addEnd(s, renamers, n)
		b.extend(s, names, renamers)
	}
	if event.Mask&unix.FAN_MOVED_FROM != 0 {
		b.extend(s, renamers, names)
		t.byName[name] = renamers // an open that came before may be heard of later
	}
}

func (b batch) addEnd(s *site, t *trail, n *files.Node) {
	if n == nil || !n.IsRegular() || !n.Flags.IsPlain() || t.ends[n] {
		return
	}
	if t.ends == nil {
		t.ends = map[*files.Node]bool{}
	}
	t.ends[n] = true
	b.inherit(s, n, t)
}

// extend adds to t what it lacks of other, and tells that to its ends.
func (b batch) extend(s *site, t, other *trail) {
	var news trail
	for _, pid := range other.writers {
		if !slices.Contains(t.writers, pid) {
			news.writers = append(news.writers, pid)
		}
	}
	if other.replaced != t.replaced {
		news.replaced = other.replaced
	}
	if len(news.writers) == 0 && news.replaced == nil {
		return
	}
	t.writers = append(t.writers, news.writers...)
	if t.replaced == nil {
		t.replaced = news.replaced
	} else if news.replaced != nil {
		s.table.Replacing(t.replaced, news.replaced)
	}
	for n := range t.ends {
		b.inherit(s, n, &news)
	}
}

func (b batch) inherit(s *site, n *files.Node, from *trail) {
	for _, pid := range from.writers {
		b.tell(s, n, gc.Act{Deed: gc.Opened}, pid)
	}
	if from.replaced != nil {
		s.table.Replacing(n, from.replaced)
	}
}

// endTrails is for a group whose events are all taken in, or lost.
func (e *Engine) endTrails(group int) {
	for s, t := range e.trails {
		if s.group != group {
			continue
		}
		delete(e.trails, s)
		for _, n := range t.replaced {
			if !s.isEnded() && s.table.Known(n.ID) == n {
				s.table.Drop(n)
			}
		}
	}
}
