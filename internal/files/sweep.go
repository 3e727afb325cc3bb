package files

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/files/leftover"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
)

// Programs that are older than the mount may still reach their files behind it.
// So a sweep removes in two steps, as package lease describes. It keeps the lock
// in between, so that no client sees a name that is set aside.
const sweepStragglerTime = 10 * time.Millisecond

// Sweeper is the leftover.Host of a table. An engine may wrap it, and set the Sweep's Host.
type Sweeper struct {
	leftover.Sweep
	Place place.Place // for the events

	table *Table
	job   *leftover.Job
	by    *holders.Holder
	// removes says that the turn is one that does.
	removes bool
}

// NewSweeper prepares the sweep that by has ordered for the directory with this id.
func (t *Table) NewSweeper(dirID uint64, order control.SweepOrder, by *holders.Holder, job *leftover.Job) (*Sweeper, error) {
	s := &Sweeper{table: t, job: job, by: by, Sweep: leftover.Sweep{
		SweepOrder: order, Root: int(t.Root.FD), Dir: ".", Scratch: *t.policy(), Watched: t.config.Watch != nil,
		Device: t.config.Device, Top: t.config.Top, Workers: 1, Leases: 256, Wait: sweepStragglerTime, Seen: &job.Seen,
	}}
	s.Host = s
	dir := t.Known(dirID)
	if dir == t.Root {
		return s, nil
	} else if dir == nil || !dir.IsDir() || len(dir.Names) == 0 || t.belowMovedDirectory([]Name{{Dir: dir}}, state.Now()) {
		return nil, errors.New("the directory was moved or removed")
	}
	s.Dir, _ = t.Path(dir.Names[0])
	return s, nil
}

// Turn implements leftover.Host. It is called without the lock.
func (s *Sweeper) Turn(removes bool, fn func()) error {
	if err := s.job.AwaitInterest(); err != nil {
		return err
	}
	t := s.table
	t.config.State.LetOthersIn()
	t.config.State.Do(func() {
		t.config.Holders.Refresh(holders.Background(t.config.State))
		if s.removes = removes; removes {
			t.config.Collector.Mark(&t.Root.Object, gc.Sweeping)
			t.config.State.Commit()
			defer t.config.Collector.Unmark(&t.Root.Object, gc.Sweeping)
		}
		fn()
	})
	return nil
}

// Step implements leftover.Host.
func (s *Sweeper) Step() { s.table.config.State.Step() }

// CatchUp implements leftover.Host. A mount's clients wait for the turn to end.
func (s *Sweeper) CatchUp() {}

// Identify implements leftover.Host.
func (s *Sweeper) Identify(dir int, base string, st *unix.Stat_t) (uint64, error) {
	return s.table.config.Store.Identify(dir, base, st)
}

// SetOf implements leftover.Host.
func (s *Sweeper) SetOf(f *leftover.File) (id uint64, files int) {
	if n := s.table.nodes[f.ID]; n != nil && n.InSet() {
		return n.Fellow().Value.ID, n.SetFiles()
	}
	return 0, 0
}

// Park implements leftover.Host. A mount's clients wait for the successor anyway.
func (s *Sweeper) Park(*lease.Removal) {}

// Take implements leftover.Host.
func (s *Sweeper) Take(f *lease.File) gc.Use { return s.table.takeLease(f) }

// AsOwner implements leftover.Host.
func (s *Sweeper) AsOwner(fn func() error) error { return s.table.config.Store.AsOwner(fn) }

// Keeps implements leftover.Host.
func (s *Sweeper) Keeps(f *leftover.File) error {
	t := s.table
	facts := gc.Facts{Paths: f.Paths(), Flags: t.Root.Flags & gc.AnyPin}
	if f.IsDir() && s.removes && !s.isVacant(f) {
		return control.SweepInUse
	}
	for _, name := range f.Names {
		for dir := name.Dir; len(dir.Names) > 0; dir = dir.Names[0].Dir {
			if n := t.nodes[dir.ID]; n != nil {
				facts.Flags |= n.Flags & gc.AnyPin
			}
		}
	}
	n := t.nodes[f.ID]
	if n == nil && t.config.Watch != nil && !t.config.Watch.Missed(&f.Stat) { // the news is on its way
		return control.SweepTracked
	} else if n == nil {
		n = &Node{}
		n.Flags = gc.Foreign
	}
	if err := t.keepsFromSweep(n, facts, s.DefaultKeep); err != nil {
		return err
	}
	if n.IsRegular() {
		t.config.Engine.LetGo(n)
	}
	return nil
}

// keepsFromSweep returns nil, or why n stays whatever the kernel says of it.
func (t *Table) keepsFromSweep(n *Node, facts gc.Facts, defaultKeep bool) error {
	byName := gc.Policy{Keep: t.policy().Keep, Off: t.policy().Off, DefaultKeep: defaultKeep}
	switch {
	case n.Flags&gc.Foreign == 0 && (t.config.Watch == nil || n.Collectable()): // a watcher's old directories are only Special
		return control.SweepTracked
	case byName.Keeps(n.Flags&^(gc.Foreign|gc.Special|gc.Moved), facts) != "":
		return control.SweepKept
	case n.Handles > 0 || n.Wanted:
		return control.SweepInUse
	case n.State() == gc.Held:
		return control.SweepHeld
	}
	return nil
}

// isVacant reports whether a recent survey has found a directory unused. It may step aside.
func (s *Sweeper) isVacant(d *leftover.File) bool {
	t := s.table
	for range 3 {
		if n := cmp.Or(t.nodes[d.ID], &Node{}); t.isSurveyed(n) {
			return t.surveyedUse(n, d.Stat.Ino, d.Paths()) == gc.Unused
		}
		t.Survey(holders.Background(t.config.State))
	}
	return false
}

// Removed implements leftover.Host.
func (s *Sweeper) Removed(f *leftover.File) {
	t := s.table
	t.config.State.Step()
	var names []Name
	for _, name := range f.Names {
		names = append(names, Name{s.node(name.Dir), name.Base})
	}
	t.noteSwept(s.node(f), names, f.Names[0].Path, &f.Stat, s.by, s.Place)
}

// node returns the node of f, and enters that and the directories above it if the table lacks them.
func (s *Sweeper) node(f *leftover.File) *Node {
	t := s.table
	if len(f.Names) == 0 {
		return t.Root
	}
	n := t.nodes[f.ID]
	if n == nil {
		n = t.AddForeign(f.ID, &f.Stat)
		if name := (Name{s.node(f.Names[0].Dir), f.Names[0].Base}); t.names[name] == nil { // or else a newcomer has it
			t.addName(n, name)
		}
	}
	return n
}

// noteSwept records that n, which was like st, is gone.
func (t *Table) noteSwept(n *Node, names []Name, path string, st *unix.Stat_t, by *holders.Holder, where place.Place) {
	event := history.Event{Type: history.Sweep, Subject: subject(path, st), Last: n.Last, By: by}
	event.Place = where
	t.config.History.Add(event)
	for _, name := range names {
		if n.IsDir() {
			t.RememberDir(n, name, st)
		} else {
			t.Remember(n, name, st.Uid, st.Size)
		}
		if t.names[name] == n { // or else a newcomer has it
			t.DropName(name)
		}
		t.Vacated(name.Dir)
		if name.Dir != t.Root {
			t.config.Engine.Stale(name.Dir)
		}
	}
	t.Forget(n.ID)
}

// WasSweeping reports whether the predecessor was killed in a turn of a sweep that removes.
func (t *Table) WasSweeping() bool { return t.Root.Flags&gc.Sweeping != 0 }

// SettleSweep gives the names back that such a turn had set aside, or removes them all.
func (t *Table) SettleSweep() {
	if !t.WasSweeping() {
		return
	}
	s := leftover.Sweep{Host: settler{table: t}, Root: int(t.Root.FD), Dir: ".", Workers: 1, Seen: new(atomic.Int64)}
	_ = s.Recover() // no turn of its host fails
	t.config.Collector.Unmark(&t.Root.Object, gc.Sweeping)
}

// settler is the leftover.Host of a caller who has the lock.
type settler struct {
	leftover.Unserved
	table *Table
}

func (s settler) Turn(_ bool, fn func()) error { s.Step(); fn(); return nil }

func (s settler) Step() { s.table.config.State.Step() }

func (s settler) AsOwner(fn func() error) error { return s.table.config.Store.AsOwner(fn) }
