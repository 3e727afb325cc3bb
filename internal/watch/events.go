package watch

import (
	"errors"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/files/lease"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fanotify"
)

// An event says where to look, and who was there. By then the name may belong to
// a later file. That process then holds a file that it never saw, which only keeps
// more: the true maker has an event of its own to come.

func (b batch) handle(group int, event fanotify.Event) {
	if event.Mask&fanotify.Overflow != 0 {
		b.engine.endTrails(group)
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
	// Of its own doings, the table lacks only a name that was put back.
	if own && (event.Mask&unix.FAN_MOVED_TO == 0 || lease.IsAlias(string(event.Name))) {
		return
	}
	if s == nil || !aboutNames && event.Mask&fanotify.OnDir != 0 {
		return
	}
	if b.engine.config.ForJob && !own {
		event.PID = 0 // root's job, too, has only its own files collected
	}
	s.store.Heard(max(event.File.Inode, event.Dir.Inode))
	b.engine.meet(s, event)
	if event.Mask&fanotify.Named != 0 && !own {
		b.usedDirectory(s, event)
	}
	var err error
	had := s.table.At(s.nameOf(event))
	if aboutNames && !s.cameAndWent(event) {
		err = b.nameChanged(s, event, own)
	}
	if event.Mask&fanotify.Unnamed != 0 && s.forgives && !own {
		b.remember(s, event, had)
	}
	if event.File != (fanotify.Handle{}) && event.Mask&fanotify.OnDir == 0 && err == nil && !own {
		err = b.usedByEach(s, event)
	}
	if err != nil && !isGone(err) && !s.isShutOut(event, err) {
		s.missed()
	}
}

// nameOf returns the name in an event. Its Dir is nil if the table does not have that.
func (s *site) nameOf(event fanotify.Event) files.Name {
	return files.Name{Dir: s.table.Known(s.idOf(event.Dir)), Base: string(event.Name)}
}

// cameAndWent reports whether an event is of a name that one process made and
// removed, and that neither the table nor the kernel's cache has. Looking it up
// would hold the directory's lock against that process. tmpfs caches all that it has.
func (s *site) cameAndWent(event fanotify.Event) bool {
	name := s.nameOf(event)
	if event.Mask != fanotify.Created|fanotify.Deleted || name.Dir != s.table.Root || s.table.At(name) != nil || s.use() != nil {
		return false
	}
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: resolveCached}
	fd, err := unix.Openat2(s.store.Root, name.Base, &how)
	if err == nil {
		unix.Close(fd)
	}
	return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOENT)
}

const resolveCached = 0x20 // RESOLVE_CACHED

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

// nameChanged brings one name up to date.
func (b batch) nameChanged(s *site, event fanotify.Event, own bool) error {
	if err := s.prepare(); err != nil {
		return err
	}
	var st unix.Stat_t
	name, lost, id, err := s.table.Observe(s.idOf(event.Dir), string(event.Name), &st)
	var n *files.Node
	if err == nil {
		n = b.nameFound(s, event, own, name, id, &st)
	}
	if lost != nil && s.staged[lost] == nil {
		b.nameLost(s, event, own, name, lost, n)
	}
	if event.Mask&fanotify.Renamed != 0 && event.Mask&fanotify.OnDir == 0 && !own {
		s.noteRename(event)
	}
	return err
}

// nameLost takes in that a name no longer leads to lost, but to n or nowhere.
func (b batch) nameLost(s *site, event fanotify.Event, own bool, name files.Name, lost, n *files.Node) {
	if n != nil && (event.Mask&fanotify.Unnamed == 0 || event.Mask&unix.FAN_MOVED_TO != 0) {
		s.table.Replacing(n, lost) // or it may have been
	}
	if len(lost.Names) > 0 {
		return
	}
	isUnlinked := s.store.ByID && s.table.Unlinked(lost)
	if isUnlinked && event.Mask&fanotify.Deleted != 0 && !own {
		b.noteUnlink(s, lost, name, event.PID)
	}
	if !s.noteNameless(s.nameIn(event), lost) && isUnlinked {
		s.table.DropTree(lost, func(had files.Name, below *files.Node) bool {
			return s.noteNameless(stopName{had.Dir.ID, had.Base}, below)
		})
	}
}

// nameFound takes in that a name leads to an inode like st, and returns its node or
// nil. Whoever gave a new file its name has made it.
func (b batch) nameFound(s *site, event fanotify.Event, own bool, name files.Name, id uint64, st *unix.Stat_t) *files.Node {
	n := s.table.Known(id)
	isNew := n == nil && !own && event.Mask&fanotify.Named != 0 && !s.Missed(st) && st.Nlink > 0
	forJob := b.engine.config.ForJob // whose opens each have their own event, and whose links name nobody
	wasCreated := event.Mask&fanotify.Created != 0 && !own && !forJob
	if forJob && st.Mode&unix.S_IFMT == unix.S_IFDIR && (n == nil || event.Mask&unix.FAN_MOVED_TO != 0) {
		n = s.table.EnterDirectory(id, name)
		n.Saw(st)
		s.cover(n)
		return n
	}
	switch {
	case isNew:
		n = s.table.Ensure(id, st.Mode)
		n.Saw(st)
		b.tellMade(s, n, st.Ino, s.table.Naming(gc.Made, n, name, st), event.PID)
	case n == nil && s.Missed(st) && st.Mode&unix.S_IFMT == unix.S_IFDIR:
		return s.table.EnterDirectory(id, name)
	case n == nil && s.Missed(st) && event.Mask&fanotify.Named != 0 && st.Mode&unix.S_IFMT == unix.S_IFREG:
		n = s.table.AddForeign(id, st)
	case n == nil:
		return nil
	case wasCreated && n.Collectable() && files.IsLastName(st): // an earlier event has led to it
		b.tell(s, n, s.table.Naming(gc.Made, n, name, st), event.PID)
	case wasCreated:
		b.tell(s, n, gc.Act{Deed: gc.Opened}, event.PID)
	}
	n.Saw(st)
	switch {
	case !n.IsRegular() || own:
	case wasCreated && (!isNew || event.Mask&fanotify.Deleted != 0):
		b.tell(s, n, s.table.Naming(gc.Linked, n, name, st), event.PID)
	case forJob && event.Mask&fanotify.Named == fanotify.Created:
		s.table.Tell(n, s.table.Naming(gc.Linked, n, name, st), holders.Sighting{})
	case event.Mask&unix.FAN_MOVED_TO != 0, !isNew && event.Mask != 0 && s.table.At(name) != n:
		s.table.Tell(n, s.table.Naming(gc.Renamed, n, name, st), holders.Sighting{})
	}
	if n.IsDir() {
		s.table.EnterDirectory(id, name)
	} else if s.table.At(name) != n {
		s.table.Renamed(n, name)
	}
	return n
}

// usedDirectory makes a holder of a process that has put a name in a directory.
func (b batch) usedDirectory(s *site, event fanotify.Event) {
	dir := s.table.Known(s.idOf(event.Dir))
	if dir != nil && dir.Collectable() && !b.engine.config.Collector.Holds(&dir.Object, b.process(event.PID).Holder) {
		s.table.Vacated(dir)
		b.tell(s, dir, gc.Act{Deed: gc.Needed}, event.PID)
	}
}

// usedByEach is fileUsed for each process that an event stands for.
func (b batch) usedByEach(s *site, event fanotify.Event) (err error) {
	if event.Mask&fanotify.Opened == 0 {
		return b.fileUsed(s, event)
	}
	for _, pid := range s.openers(event) {
		event.PID = pid
		if failure := b.fileUsed(s, event); err == nil || isGone(err) {
			err = failure
		}
	}
	return err
}

// fileUsed makes a holder of a process that has opened or changed a file.
func (b batch) fileUsed(s *site, event fanotify.Event) error {
	n, err := b.fileOf(s, event)
	if n == nil {
		return err
	}
	if event.Mask&fanotify.Closed != 0 {
		delete(s.busy, n)
		b.engine.config.Collector.Changed(&n.Object)
	}
	modified := event.Mask&fanotify.Modified != 0
	if r := s.staged[n]; r != nil {
		r.opened = true
	}
	if event.Mask&fanotify.Opened != 0 && modified { // whatever its reports say
		b.tell(s, n, gc.Act{Deed: gc.Opened, Access: gc.ForBoth}, event.PID)
	} else if event.Mask&fanotify.Opened != 0 {
		b.tell(s, n, gc.Act{Deed: gc.Opened}, event.PID)
	} else if modified && b.process(event.PID).Holder != nil { // through a descriptor that was inherited, or sent
		b.tell(s, n, gc.Act{Deed: gc.Needed}, event.PID)
	}
	if !modified {
		return nil
	}
	s.noteModified(n, b.process(event.PID).Holder)
	if _, orphans := b.engine.config.Collector.Spare(); orphans > 0 {
		_ = s.use() // only to see whether it is filling up
	}
	return nil
}

// successorOf returns the plain file that may have been renamed over the one that an event is about, or nil.
func (s *site) successorOf(event fanotify.Event) *files.Node {
	n := s.table.At(s.nameOf(event))
	if n == nil || !n.Flags.IsPlain() {
		return nil
	}
	return n
}

// fileOf returns the node of the file that an event is about, or nil.
// It adds one whose name was not looked up, or too late, or that was made unseen.
func (b batch) fileOf(s *site, event fanotify.Event) (*files.Node, error) {
	id := s.idOf(event.File)
	n := s.table.Known(id)
	if n != nil && len(n.Names) > 0 {
		return n, nil
	}
	if err := s.prepare(); err != nil {
		return nil, err
	}
	if n == nil {
		var st unix.Stat_t
		err := s.statFile(event, &st)
		if isGone(err) || err == nil && st.Nlink == 0 {
			s.noteGoneWriter(event)
			s.noteStray(event)
			return s.successorOf(event), nil
		} else if err != nil {
			return nil, err
		}
		n = s.table.Ensure(id, st.Mode)
		n.Saw(&st)
		if s.Missed(&st) {
			s.table.AddForeign(id, &st)
		} else {
			b.tellMade(s, n, st.Ino, gc.Act{Deed: gc.Made, Name: string(event.Name), InRoot: s.nameOf(event).Dir == s.table.Root}, s.namedBy(event))
		}
	}
	if event.Dir != (fanotify.Handle{}) {
		event.Mask = 0
		if err := b.nameChanged(s, event, false); err != nil && !isGone(err) {
			return nil, err
		}
	}
	if len(n.Names) == 0 {
		s.noteNameless(s.nameIn(event), n)
	}
	return s.table.Known(id), nil
}

// statFile fills st for the file that an event is about. A job's watcher finds it only under the event's name.
func (s *site) statFile(event fanotify.Event, st *unix.Stat_t) error {
	if s.store.ByID {
		return s.store.StatID(s.idOf(event.File), st)
	}
	dir, err := s.table.Borrow(s.idOf(event.Dir))
	if err != nil {
		return err
	}
	defer dir.Close()
	id, err := s.store.Identify(dir.FD, string(event.Name), st)
	if err == nil && id != s.idOf(event.File) {
		return unix.ESTALE
	}
	return err
}

// namedBy returns the pid that the kernel has put in an event.
func (s *site) namedBy(event fanotify.Event) int {
	if s.engine.config.ForJob {
		return 0
	}
	return event.PID
}

// noteUnlink records an event if a process removed a file that a stranger held.
func (b batch) noteUnlink(s *site, n *files.Node, name files.Name, pid int) {
	if len(n.Holders()) == 0 || !n.IsRegular() || n.HeldByPID(pid) {
		return
	}
	by := b.process(pid)
	own := slices.Concat(by.Company, slices.Collect(by.Holder.Company()))
	for _, held := range n.Holders() {
		if h := held.Value; slices.Contains(own, h) || by.Holder.StartedBy(h) {
			return
		}
	}
	for _, held := range n.Holders() {
		if h := held.Value; !h.IsCgroup() && h != n.Heir {
			path, _ := s.table.Path(name)
			b.engine.config.History.Add(history.Event{
				Type: history.UnlinkHeld, Subject: history.Subject{Kind: history.File, Name: path, Owner: n.Owner, Place: s.placeOf(n)},
				Class: n.Class(), Maker: n.Maker, Heir: n.Heir, Last: h, By: by.Holder,
			})
			return
		}
	}
}
