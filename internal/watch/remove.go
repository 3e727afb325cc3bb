package watch

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files"
	"shmgc/internal/files/lease"
	"shmgc/internal/state"
)

// A removal takes the two steps that package lease describes: Stage, and then finish.
// A lone file and a set go alike:
//
//  1. Every queued notification is taken in.
//  2. Each file gets a write lease. None is taken earlier, because a lease makes an
//     open with O_NONBLOCK fail, and musl's shm_open is one.
//  3. The notifications are taken in again, and the names are set aside, journals
//     and the newest first.
//  4. After the straggler time they are unlinked, or put back if an open has arrived.
//
// If the worker dies in between, the next one finishes or undoes the removal. The
// supervisor has the leases of a set, so its openers wait until then.

const (
	// stragglerTime is how long a lone file's names are set aside for an open that has
	// looked one up already. A set has lease.StragglerTime, since that open would find a part of it.
	stragglerTime = 10 * time.Millisecond
	// spareLeases may be held at once, and as many more as a quarter of the free descriptors, up to maxLeases.
	spareLeases, maxLeases = 512, 8192
	// busyTime is how long a file counts as in use if no close is heard of. With
	// many such files it is busyTimeEach for each.
	busyTime, busyTimeEach = 5 * time.Second, 20 * time.Millisecond
	// parkingID is what the supervisor keeps the lease.Parking under.
	parkingID = 1 << 33
)

// removals are those that are under way.
type removals struct {
	lone, sets []*removal // oldest first
	leases     int
	parking    lease.Parking // has the leases of sets, in the same order
	freeing    atomic.Int32  // large files that are removed, and still take space
}

// removal is files whose names are set aside.
type removal struct {
	policy *gc.Policy // of the site, when it was ordered
	lease.Removal
	site    *site
	ordered *collector.Removal // nil once it is concluded
	nodes   []*files.Node
	leases  int
	parked  int  // messages
	opened  bool // an event has told that somebody came
}

// openParking ends the leases of the predecessor, whose removals are settled by now.
func (e *Engine) openParking(kept map[uint64]int) (err error) {
	if exit, ok := kept[parkingID]; ok {
		lease.Parking{Exit: exit}.Clear(math.MaxInt)
	}
	e.removals.parking, err = lease.NewParking()
	if err == nil {
		_ = e.config.Keep(parkingID, e.removals.parking.Exit) // without a supervisor there is no successor
	}
	return err
}

// Stage implements collector.Stager.
func (s *site) Stage(ordered *collector.Removal) error {
	e, r := s.engine, &removal{site: s, ordered: ordered, policy: s.policy}
	r.Progress = e.keepUp
	s.reach.users++
	defer func() { s.reach.users-- }()
	room := min(spareLeases+e.config.Holders.Descriptors.Free()/4, maxLeases)
	for e.removals.leases+len(ordered.Objects) > room && e.finishOldestRemoval() {
	}
	if err := r.takeLeases(room); err != nil {
		return r.Cancel(files.Refusal(err))
	}
	isUnopened := r.Unopened()
	s.catchUp()
	if !isUnopened || !e.config.Collector.Undisturbed(ordered) || s.policy != r.policy {
		return r.Cancel(collector.ErrWanted)
	}

	queue, wait := &e.removals.lone, stragglerTime
	if len(r.nodes) > 1 {
		queue, wait = &e.removals.sets, lease.StragglerTime
		r.parked = e.removals.parking.Park(&r.Removal)
	}
	for _, n := range r.nodes {
		r.Add(nil, s.table.Places(n, n.Names)...)
		s.staged[n] = r
	}
	err := r.SetAside(wait)
	if err == nil && len(r.nodes) > 1 && r.isNeeded() { // before anybody else finds them missing
		err = r.Cancel(collector.ErrWanted)
	}
	s.reach.users++
	e.removals.leases += r.leases
	*queue = append(*queue, r)
	time.AfterFunc(wait, func() { e.config.State.Do(e.finishDueRemovals) })
	if err != nil {
		r.unstage()
	}
	return files.Refusal(err)
}

// takeLeases has the kernel confirm that each file is unused. Of more than there is
// room for, the oldest and the newest keep their leases, and events tell of the rest.
func (r *removal) takeLeases(room int) error {
	s, all := r.site, r.ordered.Objects
	for i, o := range all {
		n := s.table.Known(o.ID)
		if n == nil || s.isEnded() || len(n.Names) == 0 {
			return collector.ErrWanted
		}
		fd, err := s.table.Open(n, unix.O_RDONLY)
		if err != nil {
			return err
		}
		file := lease.New(fd)
		if file.Take() != gc.Unused {
			file.Close()
			s.busy[n] = state.Now() + max(busyTime, time.Duration(len(s.busy))*busyTimeEach)
			s.engine.config.Collector.Changed(o)
			return collector.ErrWanted
		}
		if s.table.Recognize(n, fd) { // it was written during its grace
			file.Close()
			return collector.ErrWanted
		}
		r.nodes = append(r.nodes, n)
		if i < room/2 || len(all)-i <= room/2 {
			r.Add(file)
			r.leases++
		} else {
			file.Close()
		}
		if i%chunkEvents == chunkEvents-1 {
			s.engine.keepUp()
		}
	}
	return nil
}

// isNeeded reports whether anybody has opened or pinned one of the files since they were staged, or changed their policy.
func (r *removal) isNeeded() bool {
	isUnopened := r.Unopened()
	r.site.catchUp()
	return !isUnopened || r.opened || r.site.policy != r.policy || slices.ContainsFunc(r.nodes, func(n *files.Node) bool {
		return (n.Flags|r.site.table.InUse(n).Facts.Flags)&(gc.Unidentified|gc.AnyPin) != 0
	})
}

func (r *removal) unstage() {
	for _, n := range r.nodes {
		delete(r.site.staged, n)
	}
	r.ordered = nil
}

// finish removes the files, or gives them their names back.
func (r *removal) finish() {
	for !r.Due() {
		r.site.engine.keepUp()
		time.Sleep(time.Millisecond)
	}
	var err error
	if r.isNeeded() && !r.Superseded() {
		err = r.Cancel(collector.ErrWanted)
	} else {
		err = files.Refusal(r.Finish())
	}
	ordered := r.ordered
	r.unstage()
	r.site.engine.config.Collector.Conclude(ordered, err)
}

func (e *Engine) finishDueRemovals() {
	for _, queue := range [...]*[]*removal{&e.removals.lone, &e.removals.sets} {
		for len(*queue) > 0 && (*queue)[0].Due() {
			e.finishFirst(queue)
		}
	}
}

// finishOldestRemoval reports whether there was one.
func (e *Engine) finishOldestRemoval() bool {
	for _, queue := range [...]*[]*removal{&e.removals.lone, &e.removals.sets} {
		if len(*queue) > 0 {
			e.finishFirst(queue)
			return true
		}
	}
	return false
}

func (e *Engine) finishFirst(queue *[]*removal) {
	r := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	var large []int // which are freed in the background
	for _, n := range r.nodes {
		if n.Large && len(large) < spareLeases/2 {
			if fd, err := r.site.table.Open(n, unix.O_PATH); err == nil {
				large = append(large, fd)
			}
		}
	}
	if r.ordered != nil {
		r.finish()
	}
	e.removals.parking.Clear(r.parked)
	e.removals.leases -= r.leases
	r.site.reach.users--
	for _, fd := range large {
		e.removals.freeing.Add(1)
		go func() {
			unix.Close(fd)
			e.removals.freeing.Add(-1)
		}()
	}
}
