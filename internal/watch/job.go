package watch

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fanotify"
)

// A job's watcher has no privileges. So it finds files by name, and not by handle,
// and hears only of the directories that it has covered, one by one. Nothing tells
// it who made a directory, a socket, a FIFO or a symlink, and those stay.

// cover has events come from a directory and those below it. What they have in
// them by now may have been opened unheard, and counts as made unseen.
func (s *site) cover(top *files.Node) {
	for todo := []*files.Node{top}; len(todo) > 0; todo = todo[1:] {
		fd, err := s.table.Open(todo[0], unix.O_RDONLY|unix.O_DIRECTORY)
		if err == nil && mayWriteTo(fd) && s.engine.groups.all[s.group].WatchDirectory(fd) == nil {
			enter := s.enterUnheard
			if s.covered[todo[0]] {
				enter = s.enterHeard
			}
			s.covered[todo[0]] = true
			for d := range (&store.Stream{FD: fd}).All() {
				if d.Name == "." || d.Name == ".." {
					continue
				}
				s.engine.config.State.Step()
				name := files.Name{Dir: todo[0], Base: d.Name}
				if s.table.At(name) == nil { // or else, if that is out of date, its event is to come
					enter(name)
				}
				if n := s.table.At(name); n != nil && n.IsDir() {
					todo = append(todo, n)
				}
			}
		} else if s.mayEnter(todo[0]) { // the files below it are kept
			s.hasUncovered = true
		}
		if err == nil {
			unix.Close(fd)
		}
	}
}

// mayWriteTo reports whether a directory is this user's, or open to others.
func mayWriteTo(dir int) bool {
	var st unix.Stat_t
	return unix.Fstat(dir, &st) == nil && (isJobs(st.Uid) || os.Geteuid() == 0 || st.Mode&0o022 != 0)
}

func (s *site) mayEnter(dir *files.Node) bool {
	var st unix.Stat_t
	_, err := s.table.Stat(dir.ID, &st)
	return err == nil && (isJobs(st.Uid) || st.Mode&0o011 != 0)
}

var jobsUser = uint32(os.Geteuid())

func isJobs(owner uint32) bool { return owner == jobsUser }

// doubtSets keeps a job's plain files, and those that its living processes write later.
// Any of them may belong with a file that a process has opened without a report.
func (s *site) doubtSets() {
	s.table.NoteBlindnessToAll()
	if !s.isDoubted {
		s.isDoubted = true
		s.table.UnplaceAll()
	}
}

// doubtSetsFor is doubtSets for one such file, if that can be a job's.
func (s *site) doubtSetsFor(n *files.Node) {
	if s.engine.config.ForJob && n.IsRegular() && n.Flags.IsPlain() && isJobs(n.Owner) {
		s.doubtSets()
	}
}

// isShutOut reports whether an event of a job's could not be followed up because another user has closed their directory.
func (s *site) isShutOut(event fanotify.Event, err error) bool {
	dir := s.nameOf(event).Dir
	return s.engine.config.ForJob && errors.Is(err, unix.EACCES) && dir != nil && !isJobs(dir.Owner)
}

// enterHeard enters a name whose event could not be followed up, because its directory had just been renamed.
func (s *site) enterHeard(name files.Name) {
	b := batch{s.engine, s.engine.groups.emptyAt[s.group], map[int]holders.Sighting{}}
	event := fanotify.Event{Mask: fanotify.Created, Dir: fanotify.Handle{Inode: name.Dir.ID}, Name: []byte(name.Base)}
	if err := b.nameChanged(s, event, false); err != nil && !isGone(err) {
		s.missed()
	}
}

// enterUnheard enters a name of a directory that has raised no events so far.
func (s *site) enterUnheard(name files.Name) {
	var st unix.Stat_t
	_, _, id, err := s.table.Observe(name.Dir.ID, name.Base, &st)
	if err != nil {
		return
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		s.table.EnterDirectory(id, name).Saw(&st)
		return
	}
	n := s.table.Known(id)
	if n == nil {
		n = s.table.AddForeign(id, &st)
		n.Saw(&st)
		s.doubtSetsFor(n)
	}
	s.unexplained(id)
	s.table.Renamed(n, name)
}

// stray is an open of a file that is not under the event's name any more. It may have another.
type stray struct {
	id  uint64
	pid int
}

func (s *site) noteStray(event fanotify.Event) {
	if s.engine.config.ForJob && event.Mask&fanotify.Opened != 0 {
		t := s.trailsSoFar()
		t.strays = append(t.strays, stray{s.idOf(event.File), event.PID})
	}
}

// tellStrays tells of those whose files have turned up.
func (b batch) tellStrays(s *site, t *trails) {
	for _, open := range t.strays {
		if n := s.table.Known(open.id); n != nil {
			b.tell(s, n, gc.Act{Deed: gc.Opened}, open.pid)
		}
	}
}
