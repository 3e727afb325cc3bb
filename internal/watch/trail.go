package watch

import (
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fanotify"
)

// A plain file that is renamed over another takes its holders and its place in a
// set. Several such renames can happen before the watcher looks, and then the files
// in between are gone. What is known of those is noted under their names until the
// queue is empty, and then passed on.
//
// The kernel merges events, so it is not known which rename took which name where.
// Instead the names that one process has renamed from or to form a trail, and trails
// that share a name are one. Each file that a trail has led to inherits from all that
// have left a name of it. That can only keep more.

// stop is a name on a trail.
type stop struct {
	left, reached bool          // a rename was from it, or to it
	writers       []int         // the pids that have opened files here that are gone
	written       uint64        // the id of one such file
	gone          []*files.Node // those that the table had here. They stay in it, without a name
	next          *stop         // toward the one that stands for the trail
}

// trails are those of one site.
type trails struct {
	stops    map[eventName]*stop
	renamers map[int]*stop // by pid, one that the process has renamed from or to
}

type eventName struct {
	dir  fanotify.Handle
	base string
}

// stopOf returns the stop at the name of an event, which may be new.
func (s *site) stopOf(event fanotify.Event) *stop {
	all := s.engine.trails
	if all[s] == nil {
		all[s] = &trails{stops: map[eventName]*stop{}, renamers: map[int]*stop{}}
	}
	stops, name := all[s].stops, eventName{event.Dir, string(event.Name)}
	if stops[name] == nil {
		stops[name] = &stop{}
	}
	return stops[name]
}

// trail returns the stop that stands for all on its trail.
func (at *stop) trail() *stop {
	for ; at.next != nil; at = at.next {
		if at.next.next != nil {
			at.next = at.next.next
		}
	}
	return at
}

// noteGoneWriter takes in an open or a change of a file that is gone, and was never in the table.
func (s *site) noteGoneWriter(event fanotify.Event) {
	at := s.stopOf(event)
	at.written = s.idOf(event.File)
	if last := len(at.writers) - 1; last < 0 || at.writers[last] != event.PID {
		at.writers = append(at.writers, event.PID)
	}
}

// noteGoneNode takes in that the plain file which had the name of a rename is gone.
func (s *site) noteGoneNode(event fanotify.Event, n *files.Node) {
	at := s.stopOf(event)
	at.gone = append(at.gone, n)
}

func (s *site) noteRename(event fanotify.Event) {
	at := s.stopOf(event)
	at.left = at.left || event.Mask&unix.FAN_MOVED_FROM != 0
	at.reached = at.reached || event.Mask&unix.FAN_MOVED_TO != 0
	renamers := s.engine.trails[s].renamers
	if earlier := renamers[event.PID]; earlier == nil {
		renamers[event.PID] = at
	} else if earlier.trail() != at.trail() {
		at.trail().next = earlier.trail()
	}
}

// legacies returns for each trail one node that has taken the place of all the gone
// files that left its names. Each file that inherits then has one node to inherit from.
func (b batch) legacies(s *site, t *trails) map[*stop]*files.Node {
	all := map[*stop]*files.Node{}
	for _, at := range t.stops {
		if !at.left {
			continue
		}
		if len(at.writers) > 0 {
			b.enterGoneFile(s, at)
		}
		for _, n := range at.gone {
			if legacy := all[at.trail()]; legacy != nil {
				s.table.Replacing(legacy, n)
			} else if n.Tracked() {
				all[at.trail()] = n
			}
		}
		b.engine.config.State.Step()
	}
	return all
}

// enterGoneFile adds a node that stands for all that the writers of a stop have opened.
func (b batch) enterGoneFile(s *site, at *stop) {
	n := s.table.Ensure(at.written, unix.S_IFREG)
	for _, pid := range at.writers {
		b.tell(s, n, gc.Act{Deed: gc.Made}, pid)
	}
	at.writers, at.gone = nil, append(at.gone, n)
}

// followTrails has the files that a group's trails have led to inherit. It may be repeated.
func (e *Engine) followTrails(group int) {
	for s, t := range e.trails {
		if s.group == group && len(t.renamers) > 0 && !s.isEnded() {
			batch{e, e.groups.emptyAt[group], map[int]holders.Sighting{}}.follow(s, t)
		}
	}
}

func (b batch) follow(s *site, t *trails) {
	legacies := b.legacies(s, t)
	for name, at := range t.stops {
		n := s.table.At(files.Name{Dir: s.table.Known(s.idOf(name.dir)), Base: name.base})
		if !at.reached || n == nil || !n.IsRegular() || !n.Flags.IsPlain() {
			continue
		}
		for _, old := range at.gone { // which may have gained holders since
			s.table.Replacing(n, old)
		}
		if legacy := legacies[at.trail()]; legacy != nil {
			s.table.Replacing(n, legacy)
		}
		b.engine.config.State.Step()
	}
}

// endTrails is for a group whose events are all taken in, or lost.
func (e *Engine) endTrails(group int) {
	e.followTrails(group)
	for s, t := range e.trails {
		if s.group != group {
			continue
		}
		delete(e.trails, s)
		for _, at := range t.stops {
			for _, n := range at.gone {
				if !s.isEnded() && s.table.Known(n.ID) == n {
					s.table.Drop(n)
				}
			}
		}
	}
}
