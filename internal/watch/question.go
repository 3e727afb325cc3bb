package watch

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/control/shim"
	"shmgc/internal/files"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// The shim asks when a call has failed, and gets what a mount would have given it.
// On a mount the kernel checks the caller's rights first. Here the modes are checked,
// without supplementary groups or ACLs.

// Asker is the process behind a question.
type Asker struct {
	proc.Thread
	GID uint32
}

// The rights that a directory can give.
const mayWrite, maySearch = 2, 1

func (a Asker) may(rights uint32, st *unix.Stat_t) bool {
	switch {
	case a.UID == 0:
		return true
	case a.UID == st.Uid:
		rights <<= 6
	case a.GID == st.Gid:
		rights <<= 3
	}
	return st.Mode&rights == rights
}

// Answer answers a question that is not about SysV segments. A ring comes with the Yes to a hello. It may step aside.
func (e *Engine) Answer(q shim.Question, from Asker) (shim.Answer, *shim.Ring) {
	s := e.byFilesystem[q.Filesystem]
	if s == nil || !e.hasAsShm(from.ID, s) || s.optedOut {
		return shim.NotWatched, nil
	}
	s.forgives = true
	var ring *shim.Ring
	var yes bool
	switch q.Topic {
	case shim.Hello:
		ring = s.greet(from.Thread)
		yes = ring != nil
	case shim.Cover:
		s.catchUp()
	case shim.Exclusive, shim.Hindered, shim.Semaphore:
		yes = s.update() && s.reclaimName(q, from)
	case shim.Space:
		yes = s.update() && s.reclaimSpace(int64(min(q.Number, math.MaxInt64)), from)
	case shim.Unlink:
		yes = s.update() && s.forgive(q.Text, from)
	}
	if yes {
		return shim.Yes, ring
	}
	return shim.No, nil
}

// hasAsShm reports whether a process may ask about a site. Among many, that is only its own /dev/shm.
func (e *Engine) hasAsShm(pid int, s *site) bool {
	if e.config.Dir != "" {
		return true
	}
	e.discovery.round = state.Now()
	e.hurry()
	v := e.lookAsNew(pid).view
	return v != nil && v.namespace.table.At(v.dir).Device == s.device
}

// update takes in all events and deaths so far, and reports whether the site is reached.
func (s *site) update() bool {
	s.catchUp()
	s.letRecordsIn()
	s.engine.config.Holders.Refresh(holders.Background(s.engine.config.State))
	s.catchUp()
	return !s.isEnded() && s.prepare() == nil
}

// parent is the directory that a path's last part is in. It may have been removed.
type parent struct {
	id   uint64
	node *files.Node // nil if it was removed
	st   unix.Stat_t
}

// walkTo follows a path through the table and the removed directories, as far as the asker may.
func (s *site) walkTo(path string, from Asker) (dir parent, base string, ok bool) {
	parts := slices.DeleteFunc(strings.Split(path, "/"), func(part string) bool { return part == "" || part == "." })
	if len(parts) == 0 || strings.HasSuffix(path, "/") {
		return dir, "", false
	}
	dir = parent{id: s.table.Root.ID, node: s.table.Root}
	for i, part := range parts {
		if dir.node != nil {
			if _, err := s.table.Stat(dir.id, &dir.st); err != nil {
				return dir, "", false
			}
		}
		if dir.st.Mode&unix.S_IFMT != unix.S_IFDIR || !from.may(maySearch, &dir.st) {
			return dir, "", false
		}
		if i == len(parts)-1 {
			break
		}
		if n := s.table.At(files.Name{Dir: dir.node, Base: part}); n != nil {
			dir = parent{id: n.ID, node: n}
		} else {
			gone, _ := s.engine.config.History.Recall(s.table.KeyOf(dir.id, part))
			dir = parent{id: gone.Dir, st: unix.Stat_t{Mode: gone.Mode, Uid: gone.Owner, Gid: gone.Group}}
		}
	}
	return dir, parts[len(parts)-1], true
}

// reclaimName reports whether the orphan that was in the asker's way is gone.
func (s *site) reclaimName(q shim.Question, from Asker) bool {
	dir, base, ok := s.walkTo(q.Text, from)
	if !ok || dir.node == nil {
		return false
	}
	n := s.table.At(files.Name{Dir: dir.node, Base: base})
	if n == nil { // it has gone since the call, or else the next fails too
		return q.Topic == shim.Exclusive
	}
	if s.staged[n] == nil && n.Unheld() && n.IsRegular() && s.isInTheWay(n, q.Topic, from) {
		s.engine.config.Collector.Reclaim(&n.Object, from.Thread)
	}
	s.awaitRemoval(n)
	return !n.Tracked()
}

func (s *site) isInTheWay(n *files.Node, topic shim.Topic, from Asker) bool {
	var st unix.Stat_t
	switch topic {
	case shim.Semaphore:
		return n.Flags.MayBeLocked()
	case shim.Hindered: // if the group or the others may write to it, it is meant to be shared
		_, err := s.table.Stat(n.ID, &st)
		return err == nil && from.UID != st.Uid && st.Mode&0o022 == 0
	}
	return true
}

// awaitRemoval steps aside while the names of n are set aside.
func (s *site) awaitRemoval(n *files.Node) {
	for s.staged[n] != nil {
		s.pause()
	}
}

func (s *site) pause() {
	holders.Background(s.engine.config.State).Aside(func() { time.Sleep(time.Millisecond) })
}

// freeingTime bounds the wait for the space of removed files.
const freeingTime = 5 * time.Second

// reclaimSpace removes orphans until so many bytes and an inode are free, and reports whether they are.
func (s *site) reclaimSpace(bytes int64, from Asker) bool {
	c := s.engine.config.Collector
	s.reach.users++
	defer func() { s.reach.users-- }()
	c.CheckDue(holders.Background(s.engine.config.State))
	wasFreeing := s.isFreeing() // before the space is measured
	space, orphans, spare := s.store.Space(), c.OrphansOf(s.source), int64(0)
	for _, o := range orphans {
		spare += o.Bytes()
	}
	if bytes-spare > space.Free && !wasFreeing { // it would fail anyway
		return false
	}
	slices.SortStableFunc(orphans, func(a, b *collector.Object) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	for _, o := range orphans {
		if space.Fits(bytes, 1) {
			break
		}
		if freed := o.Bytes(); o.State() == gc.Orphan && s.staged[s.table.Known(o.ID)] == nil {
			if c.Reclaim(o, from.Thread); o.Tracked() && s.staged[s.table.Known(o.ID)] == nil {
				continue
			}
			space.Free, space.Inodes = max(space.Free, space.Free+freed), max(space.Inodes, 1) // the first has no limit
		}
	}
	deadline := state.Now() + freeingTime
	for !s.store.Space().Fits(bytes, 1) && s.isFreeing() && state.Now() < deadline {
		s.pause()
	}
	return s.store.Space().Fits(bytes, 1)
}

func (s *site) isFreeing() bool { return len(s.staged) > 0 || s.engine.removals.freeing.Load() > 0 }

// forgive reports whether the asker's unlink of a missing name succeeds.
func (s *site) forgive(path string, from Asker) bool {
	dir, base, ok := s.walkTo(path, from)
	if !ok || !from.may(mayWrite, &dir.st) {
		return false
	}
	s.awaitRemoval(s.table.At(files.Name{Dir: dir.node, Base: base}))
	past, key := s.engine.config.History, s.table.KeyOf(dir.id, base)
	gone, _ := past.Recall(key)
	isSticky := dir.st.Mode&unix.S_ISVTX != 0
	if isSticky && from.UID != 0 && from.UID != gone.Owner && from.UID != dir.st.Uid {
		return false
	}
	return past.Forgive(key, strings.TrimLeft(path, "/"), s.place(), from.Thread)
}

// remember has later unlinks forgiven of the name that an event has taken away. had is its node, or nil.
func (b batch) remember(s *site, event fanotify.Event, had *files.Node) {
	past, name := b.engine.config.History, s.nameOf(event)
	key := s.table.KeyOf(s.idOf(event.Dir), name.Base)
	if event.Mask&fanotify.Deleted == 0 || s.table.At(name) != nil {
		past.Revive(key)
		return
	}
	removed := history.Removed{Owner: uint32(unix.Geteuid())}
	if had != nil {
		removed = history.Removed{Owner: had.Owner, Maker: had.Maker, Last: had.Last}
	} else if h := b.process(event.PID).Holder; h != nil {
		removed.Owner = h.UID
	}
	if event.Mask&fanotify.OnDir != 0 && had != nil {
		removed.Dir, removed.Mode = had.ID, unix.S_IFDIR|0o700
	} else if event.Mask&fanotify.OnDir != 0 {
		past.Revive(key)
		return
	}
	past.Remember(key, removed)
}
