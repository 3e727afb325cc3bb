package watch

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/history"
	"shmgc/internal/linux/fanotify"
)

// An event says where to look, and who was there. By then the name may belong to
// a later file. That process then holds a file that it never saw, which only keeps
// more: the true maker has an event of its own to come.

func (b batch) handle(group int, event fanotify.Event) {
	if event.Mask&fanotify.Overflow != 0 {
		for _, s := range b.engine.sites() {
			if s.group == group {
				s.loseSight("more happened on a tmpfs than the daemon could keep up with (fs.fanotify.max_queued_events)")
				_ = s.prepare() // or else the next event does
			}
		}
		return
	}
	s := b.engine.byFilesystem[event.Filesystem]
	own := event.PID != 0 && slices.Contains(b.engine.workers[:], event.PID)
	aboutNames := event.Mask&(fanotify.Named|fanotify.Unnamed) != 0
	if s == nil || !aboutNames && (own || event.Mask&fanotify.OnDir != 0) {
		return
	}
	if event.Mask&fanotify.Named != 0 && !own {
		b.usedDirectory(s, event)
	}
	var err error
	if aboutNames && !s.cameAndWent(event) {
		err = b.nameChanged(s, event, own)
	}
	if event.File != (fanotify.Handle{}) && event.Mask&fanotify.OnDir == 0 && err == nil {
		err = b.fileUsed(s, event)
	}
	if err != nil && !isGone(err) {
		s.missed()
	}
}

// cameAndWent reports whether an event is of a name that one process made and
// removed, and that the table does not have. Looking it up would hold the directory's
// lock against that process. If it was made once more, the open of that file leads there.
func (s *site) cameAndWent(event fanotify.Event) bool {
	return event.Mask == fanotify.Created|fanotify.Deleted &&
		s.table.At(files.Name{Dir: s.table.Known(s.idOf(event.Dir)), Base: string(event.Name)}) == nil
}

// missed is for an event that could not be followed up. Mostly the site has ended.
func (s *site) missed() {
	s.table.MarkAll(gc.Unidentified)
	if s.lastUnseen != math.MaxUint64 {
		s.lastUnseen = math.MaxUint64
		s.reach.missed = true
		s.save()
	}
}

// prepare reaches the site, and ends a time in which it was not seen.
func (s *site) prepare() error {
	if err := s.use(); err != nil {
		return err
	}
	if s.reach.missed {
		s.reach.missed = false
		s.loseSight("a tmpfs could not be reached for a while")
	}
	if s.lastUnseen == math.MaxUint64 {
		s.startOver()
	}
	return nil
}

func (s *site) idOf(h fanotify.Handle) uint64 { return s.store.IDOf(h.Generation, h.Inode) }

// nameChanged brings one name up to date. Whoever gave a new file its name holds it.
func (b batch) nameChanged(s *site, event fanotify.Event, own bool) error {
	if err := s.prepare(); err != nil {
		return err
	}
	if event.Mask&fanotify.OnDir != 0 {
		s.dirsMoved++
	}
	var st unix.Stat_t
	name, lost, id, err := s.table.Observe(s.idOf(event.Dir), string(event.Name), &st)
	if lost != nil && len(lost.Names) == 0 && s.table.Unlinked(lost) {
		if event.Mask&fanotify.Deleted != 0 && !own {
			b.noteUnlink(s, lost, name, event.PID)
		}
		s.table.DropTree(lost)
	}
	if err != nil {
		return err
	}
	n := s.table.Known(id)
	isNew := n == nil && !own && event.Mask&fanotify.Named != 0 && s.isUnderWatch(&st)
	switch {
	case isNew:
		n = b.track(s, id, &st, event.PID)
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		n = s.table.EnterDirectory(id, name)
	case n == nil:
		return nil
	}
	if s.table.At(name) != n {
		s.table.Renamed(n, name)
	}
	if isNew || event.Mask&fanotify.Created != 0 && !own {
		b.hold(s, n, event.PID)
		s.noteSemaphore(n, name, &st)
	}
	return nil
}

func (s *site) isUnderWatch(st *unix.Stat_t) bool {
	return newFlags[st.Mode&unix.S_IFMT] != 0 && st.Ino > s.lastUnseen && st.Nlink > 0
}

// newFlags are the flags that each type of inode starts with, if it can be collected.
var newFlags = map[uint32]gc.Flags{unix.S_IFREG: gc.Data, unix.S_IFDIR: gc.Dataless, unix.S_IFSOCK: gc.Dataless}

// usedDirectory makes a holder of a process that has put a name in a directory.
func (b batch) usedDirectory(s *site, event fanotify.Event) {
	if dir := s.table.Known(s.idOf(event.Dir)); dir != nil && dir.Collectable() && dir.Flags&gc.MakerExited == 0 {
		if seen := b.process(event.PID); !b.engine.config.Collector.Holds(&dir.Object, seen.Holder) {
			s.table.Vacated(dir)
			b.engine.config.Collector.HoldSighted(&dir.Object, seen, gc.Opener)
		}
	}
}

// track starts to track a file. It is plain until it is seen to be a segment.
func (b batch) track(s *site, id uint64, st *unix.Stat_t, pid int) *files.Node {
	n := s.table.Ensure(id, st.Mode)
	n.Saw(st)
	maker := b.process(pid)
	if maker.Unsure {
		maker.Holder = nil
	}
	b.engine.config.Collector.Track(&n.Object, newFlags[st.Mode&unix.S_IFMT], maker.Holder)
	b.engine.lookLater(s, n)
	return n
}

// fileUsed makes a holder of a process that has opened or changed a file.
func (b batch) fileUsed(s *site, event fanotify.Event) error {
	id := s.idOf(event.File)
	n := s.table.Known(id)
	if n == nil && event.File.Inode > s.lastUnseen { // its name was not looked up, or too late
		var st unix.Stat_t
		if err := s.prepare(); err != nil {
			return err
		}
		if err := s.store.StatID(id, &st); err != nil || !s.isUnderWatch(&st) {
			return err
		}
		n = b.track(s, id, &st, event.PID)
		b.hold(s, n, event.PID)
	}
	if n != nil && len(n.Names) == 0 && event.Dir != (fanotify.Handle{}) {
		named := event
		named.Mask = fanotify.Created
		if err := b.nameChanged(s, named, false); err != nil && !isGone(err) {
			return err
		}
	}
	if n == nil {
		return nil
	}
	if event.Mask&fanotify.Closed != 0 {
		delete(s.busy, n)
		b.engine.config.Collector.Changed(&n.Object)
	}
	modified := event.Mask&fanotify.Modified != 0
	// A change alone may come through a descriptor that was inherited, or sent.
	if event.Mask&fanotify.Opened != 0 || modified && b.process(event.PID).Holder != nil {
		b.hold(s, n, event.PID)
	}
	if _, orphans := b.engine.config.Collector.Spare(); orphans > 0 && modified {
		_ = s.use() // only to see whether it is filling up
	}
	return nil
}

// noteUnlink records an event if a process removed a file that a stranger held.
func (b batch) noteUnlink(s *site, n *files.Node, name files.Name, pid int) {
	all := n.Holders()
	if len(all) == 0 || !n.IsRegular() || n.HeldByPID(pid) {
		return
	}
	by := b.process(pid)
	own := slices.Concat(by.Company, slices.Collect(by.Holder.Company()))
	for _, held := range all {
		if h := held.Value; slices.Contains(own, h) || by.Holder.StartedBy(h) {
			return
		}
	}
	for _, held := range all {
		if h := held.Value; !h.IsCgroup() && h != n.Heir {
			path, _ := s.table.Path(name)
			b.engine.config.History.Add(history.Event{
				Type: history.UnlinkHeld, Subject: history.Subject{Kind: history.File, Name: path, Owner: n.Owner, Where: s.name},
				Class: n.Class(), Maker: n.Maker, Heir: n.Heir, Last: h, By: by.Holder,
			})
			return
		}
	}
}
