package watch

import (
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control/shim"
	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// A process that has the shim says hello before it first opens a file, and waits
// for that. So it is known however soon it ends. From then on it reports each
// open in its ring: see package shim. A report is no event. It only says who was
// behind one, and what they did: see explain.go.

// maxReporters bounds the rings, each of which is a mapping. Past a user's share of it, the shim reports nothing.
const maxReporters = 1 << 14

// reporter is a process that has said hello on a site.
type reporter struct {
	site *site
	seen holders.Sighting // at its last hello
	uid  uint32
	ring *shim.Ring
	// underWay has the reports whose calls have not returned, by their slot.
	underWay map[int]*openReport
	// sizable has the files that it has made and may yet size, by the lower half of their inode number.
	sizable map[uint32]*files.Node
	// lastDrain is the first drain after its death, or 0 while it lives.
	lastDrain uint64
}

// greet answers a hello, and returns the caller's ring or nil.
func (s *site) greet(caller proc.Thread) *shim.Ring {
	e := s.engine
	e.config.Holders.Reap()
	s.catchUp() // what it has done so far is from before any exec
	seen := e.config.Holders.Lookup(holders.Inline{}, caller.ID)
	if !seen.Holder.Alive() || s.isEnded() {
		return nil
	}
	seen.Company = slices.Collect(seen.Holder.Company())
	r := s.reports.by[caller.ID]
	if r != nil && (r.seen.Holder != seen.Holder || r.uid != caller.UID) {
		r.drop()
		r = nil
	}
	if r == nil {
		r = s.addReporter(caller)
	}
	if r == nil {
		return nil
	}
	r.seen = seen
	return r.ring
}

func (s *site) addReporter(caller proc.Thread) *reporter {
	e := s.engine
	if !e.rings.Take(caller.UID) {
		return nil
	}
	if !e.config.Holders.Descriptors.Take(caller.UID) {
		e.rings.Give(caller.UID, 1)
		return nil
	}
	r := &reporter{site: s, uid: caller.UID, underWay: map[int]*openReport{}, sizable: map[uint32]*files.Node{}}
	var err error
	mayMove := e.config.Holders.Mode == "cgroup" // to another, which nothing announces
	if r.ring, err = shim.NewRing(s.device, mayMove); err != nil {
		r.giveBack()
		return nil
	}
	s.reports.by[caller.ID] = r
	e.reported[s] = true
	return r
}

func (r *reporter) giveBack() {
	r.site.engine.rings.Give(r.uid, 1)
	r.site.engine.config.Holders.Descriptors.Give(r.uid, 1)
}

func (r *reporter) drop() {
	for _, p := range r.underWay {
		delete(r.site.reports.underWay, p)
	}
	delete(r.site.reports.by, r.seen.PID)
	r.ring.Close()
	r.giveBack()
}

// reporterDied has the rest of a dead process's reports taken in.
func (e *Engine) reporterDied(h *holders.Holder) {
	for s := range e.reported {
		if r := s.reports.by[h.PID]; r != nil && r.seen.Holder == h {
			r.lastDrain = s.reports.drains + 1
			s.catchUpSoon(0)
		}
	}
}

// tellSized takes in that r has given a size to an empty file.
func (r *reporter) tellSized(inode uint64) {
	if n := r.sizable[uint32(inode)]; n != nil {
		delete(r.sizable, uint32(inode))
		r.site.table.Tell(n, gc.Act{Deed: gc.Sized}, r.seen)
	}
}

// withHow returns act with what a report says of the open.
func withHow(act gc.Act, how shim.How) gc.Act {
	flags := uint32(unix.O_RDWR)
	switch how & (shim.Reads | shim.Writes) {
	case shim.Reads:
		flags = unix.O_RDONLY
	case shim.Writes:
		flags = unix.O_WRONLY
	}
	act.Access, act.NoFollow = files.OpenedWith(flags).Access, how&shim.NoFollow != 0
	act.ShmOpen, act.SemOpen = how&shim.ByShmOpen != 0, how&shim.BySemOpen != 0
	return act
}
