package watch

import (
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A notification tells neither how a file was opened nor how it got its size. So
// the watcher looks at what the maker of a new file has mapped and open: at once,
// then after longer and longer pauses, and at the file when the maker is killed.

const (
	firstPause, lastPause = 3 * time.Millisecond, time.Minute
	// restEach is how long a maker is left alone for each mapping and descriptor that a look has read.
	restEach = 10 * time.Microsecond
)

// maker is a process whose files may yet be seen to be segments.
type maker struct {
	files  map[proc.FileID]*undecided
	timer  *time.Timer
	due    time.Duration // the next look; 0 if there is none
	pause  time.Duration // after that
	rested time.Duration // no look comes sooner
}

// undecided is a file that counts as plain so far.
type undecided struct {
	site     *site
	node     *files.Node
	modified bool
}

func (s *site) fileID(n *files.Node) proc.FileID {
	return proc.FileID{Device: s.device, LowInode: uint32(n.ID)}
}

func isUndecided(n *files.Node) bool { return n.Tracked() && n.Flags&gc.Mappable != 0 }

// lookOutFor has the looks at h, who has made n, begin.
func (s *site) lookOutFor(n *files.Node, h *holders.Holder) {
	if h == nil || !isUndecided(n) || s.engine.config.ForJob { // whose shim says what a file is
		return
	}
	e := s.engine
	m := e.makers[h]
	if m == nil {
		m = &maker{files: map[proc.FileID]*undecided{}}
		m.timer = time.AfterFunc(lastPause, func() { e.config.State.Do(func() { e.lookAt(h, m) }) })
		e.makers[h] = m
	}
	m.files[s.fileID(n)] = &undecided{site: s, node: n}
	m.lookSoon()
}

// noteModified has the looks begin anew when a maker first changes a file, as it does before it maps that.
func (s *site) noteModified(n *files.Node, h *holders.Holder) {
	m := s.engine.makers[h]
	if m == nil {
		return
	}
	if c := m.files[s.fileID(n)]; c != nil && !c.modified {
		c.modified = true
		m.lookSoon()
	}
}

// stopLookingFor is for a file that is gone.
func (s *site) stopLookingFor(n *files.Node) {
	if m := s.engine.makers[n.Maker]; m != nil {
		delete(m.files, s.fileID(n))
	}
}

func (m *maker) lookSoon() {
	m.pause = firstPause
	m.lookBy(max(state.Now(), m.rested))
}

func (m *maker) lookBy(at time.Duration) {
	if m.due == 0 || at < m.due {
		m.due = at
		m.timer.Reset(at - state.Now())
	}
}

// makerDied has the last look taken.
func (e *Engine) makerDied(h *holders.Holder) {
	if m := e.makers[h]; m != nil {
		m.lookBy(state.Now())
	}
}

func (e *Engine) lookAt(h *holders.Holder, m *maker) {
	m.due = 0
	if e.makers[h] != m {
		return
	}
	if !h.Alive() || len(m.files) == 0 {
		delete(e.makers, h)
		e.lookAtAbandoned(h, m)
		return
	}
	mapped, read := proc.MappedFiles(h.PID)
	var sized []proc.FileID
	if m.tell(h, gc.Mapped, mapped); len(m.files) > 0 {
		var descriptors int
		sized, descriptors = proc.SizedFiles(h.PID)
		read += descriptors
	}
	m.tell(h, gc.Sized, sized)
	m.rested = state.Now() + firstPause + time.Duration(read)*restEach
	if m.pause <= lastPause {
		m.lookBy(max(state.Now()+m.pause, m.rested))
		m.pause *= 2
	}
}

// tell reports what h was seen to have done to some files, which may not be its own.
func (m *maker) tell(h *holders.Holder, deed gc.Deed, seen []proc.FileID) {
	for _, id := range seen {
		if c := m.files[id]; c != nil {
			c.site.table.Tell(c.node, gc.Act{Deed: deed}, holders.Sighting{Holder: h})
			if !isUndecided(c.node) {
				delete(m.files, id)
			}
		}
	}
}

func (e *Engine) lookAtAbandoned(h *holders.Holder, m *maker) {
	if h.End() != gc.Killed {
		return
	}
	looked := 0
	for _, c := range m.files {
		var st unix.Stat_t
		if isUndecided(c.node) && c.site.use() == nil && c.site.store.StatID(c.node.ID, &st) == nil {
			act := gc.Act{Deed: gc.Abandoned, Size: st.Size, Untouched: st.Blocks == 0}
			c.site.table.Tell(c.node, act, holders.Sighting{Holder: h})
		}
		if looked++; looked%chunkEvents == 0 {
			e.spoolAll()
		}
	}
}
