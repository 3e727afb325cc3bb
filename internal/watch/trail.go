package watch

import (
	"slices"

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
// have left a name of it, even by an unlink. That can only keep more.

// stop is a name on a trail.
type stop struct {
	left, reached bool          // a rename was from it, or to it
	writers       []int         // the pids that have opened files here that are gone
	written       uint64        // the id of one such file
	nameless      []*files.Node // were last seen here. They stay in the table, even if they are gone
	next          *stop         // toward the one that stands for the trail
}

// trails are those of one site.
type trails struct {
	stops    map[stopName]*stop
	renamers map[int]*stop // by pid, one that the process has renamed from or to
	strays   []stray
	notes    int // how often something was noted
}

// stopName is a name in the directory with an id, which may be gone.
type stopName struct {
	dir  uint64
	base string
}

func (s *site) nameIn(event fanotify.Event) stopName {
	return stopName{s.idOf(event.Dir), string(event.Name)}
}

// trailsSoFar returns the site's trails, for something to be noted there.
func (s *site) trailsSoFar() *trails {
	t := s.engine.trails[s]
	if t == nil {
		t = &trails{stops: map[stopName]*stop{}, renamers: map[int]*stop{}}
		s.engine.trails[s] = t
	}
	t.notes++
	return t
}

// stopAt returns the stop at a name, which may be new.
func (s *site) stopAt(name stopName) *stop {
	t := s.trailsSoFar()
	if t.stops[name] == nil {
		t.stops[name] = &stop{}
	}
	return t.stops[name]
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
	if s.engine.config.ForJob && event.Mask&fanotify.Opened == 0 { // it names nobody, and the open has told who
		return
	}
	at := s.stopAt(s.nameIn(event))
	at.written = s.idOf(event.File)
	if last := len(at.writers) - 1; last < 0 || at.writers[last] != event.PID {
		at.writers = append(at.writers, event.PID)
	}
}

// noteNameless takes in that n has had a name, and now has none that is known.
// It reports whether the end of the trail drops n if it is gone. That is so for a plain
// file, and for any that cannot be looked for by id.
func (s *site) noteNameless(name stopName, n *files.Node) (isNoted bool) {
	if !isPlainFile(n) && s.store.ByID {
		return false
	}
	at := s.stopAt(name)
	if last := len(at.nameless) - 1; last < 0 || at.nameless[last] != n {
		at.nameless = append(at.nameless, n)
	}
	return true
}

func (s *site) noteRename(event fanotify.Event) {
	at := s.stopAt(s.nameIn(event))
	at.left = at.left || event.Mask&unix.FAN_MOVED_FROM != 0
	at.reached = at.reached || event.Mask&unix.FAN_MOVED_TO != 0
	renamers := s.engine.trails[s].renamers
	if earlier := renamers[event.PID]; earlier == nil {
		renamers[event.PID] = at
	} else if earlier.trail() != at.trail() {
		at.trail().next = earlier.trail()
	}
}

// goneFrom returns the plain files that were last seen at a stop. It adds one that
// stands for all that the stop's writers have opened.
func (b batch) goneFrom(s *site, at *stop) []*files.Node {
	deed := gc.Made
	for _, pid := range at.writers {
		n := s.table.Ensure(at.written, unix.S_IFREG)
		if deed == gc.Made {
			at.nameless = append(at.nameless, n)
		}
		b.tell(s, n, gc.Act{Deed: deed}, pid)
		deed = gc.Opened
	}
	at.writers = nil
	return slices.DeleteFunc(slices.Clone(at.nameless), func(n *files.Node) bool { return len(n.Names) > 0 || !isPlainFile(n) })
}

func isPlainFile(n *files.Node) bool {
	return n != nil && n.Tracked() && n.IsRegular() && n.Flags.IsPlain()
}

// inheritFirst has the first of the plain files among nodes take the place of the others, and returns it or nil.
func (s *site) inheritFirst(nodes ...*files.Node) (first *files.Node) {
	for _, n := range nodes {
		switch {
		case !isPlainFile(n) || n == first:
		case first == nil:
			first = n
		default:
			s.table.Replacing(first, n)
		}
	}
	s.engine.config.State.Step()
	return first
}

// followTrails has the files that a group's trails have led to inherit. It may be repeated.
func (e *Engine) followTrails(group int) {
	for s, t := range e.trails {
		if s.group == group {
			s.follow(t)
		}
	}
}

func (s *site) follow(t *trails) {
	if s.isEnded() {
		return
	}
	b := batch{s.engine, s.engine.groups.emptyAt[s.group], map[int]holders.Sighting{}}
	b.tellStrays(s, t)
	if len(t.renamers) == 0 {
		return
	}
	// One node stands for all that have left a trail's names, or else the work
	// would be their number times that of the files that inherit.
	legacies := map[*stop]*files.Node{}
	for _, at := range t.stops {
		if at.left {
			legacies[at.trail()] = s.inheritFirst(legacies[at.trail()], s.inheritFirst(b.goneFrom(s, at)...))
		}
	}
	for name, at := range t.stops {
		if at.reached {
			there := s.table.At(files.Name{Dir: s.table.Known(name.dir), Base: name.base})
			s.inheritFirst(there, s.inheritFirst(b.goneFrom(s, at)...), legacies[at.trail()])
		}
	}
}

// endTrails is for a group whose events are all taken in, or lost.
func (e *Engine) endTrails(group int) {
	for s, t := range e.trails {
		if s.group == group {
			s.endTrails(t)
		}
	}
}

// maxNotes bounds the trails of a site. A full spool has about as many events.
const maxNotes = 1 << 19

// limitTrails takes a flood that never pauses for an overflow, since a trail that is cut passes nothing on.
func (e *Engine) limitTrails() {
	for s, t := range e.trails {
		if t.notes > maxNotes && !s.isEnded() {
			s.endTrails(t)
			s.loseSight("more happened on a tmpfs without a pause than the daemon could follow")
			_ = s.prepare() // or else the next event does
		}
	}
}

func (s *site) endTrails(t *trails) {
	s.follow(t)
	delete(s.engine.trails, s)
	var nameless []*files.Node
	for _, at := range t.stops {
		nameless = append(nameless, at.nameless...)
		if s.hasUncovered && at.left && slices.ContainsFunc(at.nameless, isAstray) {
			s.doubtSets()
		}
	}
	s.dropUnlinked(nameless)
}

// isAstray reports whether a plain file that may go is under no name that is known.
func isAstray(n *files.Node) bool {
	return isPlainFile(n) && len(n.Names) == 0 && n.Flags&(gc.Foreign|gc.Unidentified) == 0
}

// dropUnlinked drops those of the nodes that are gone.
func (s *site) dropUnlinked(nodes []*files.Node) {
	if len(nodes) == 0 || s.isEnded() {
		return
	}
	if s.use() != nil {
		s.missed()
		return
	}
	for _, n := range nodes {
		if len(n.Names) == 0 && s.table.Known(n.ID) == n && s.table.Unlinked(n) {
			s.table.Drop(n)
		}
	}
}
