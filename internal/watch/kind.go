package watch

import (
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/files"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A notification tells neither how a file was opened nor how it got its size. So
// a new file is plain, and /proc is consulted a few times while it is young. If it
// is directly in the tmpfs and its maker has it mapped for writing, it is a segment.

var lookAfter = [...]time.Duration{20 * time.Millisecond, 200 * time.Millisecond, 2 * time.Second}

// youngFiles has, for each of lookAfter, the files that wait for it, oldest first.
type youngFiles [len(lookAfter)][]youngFile

type youngFile struct {
	site *site
	node *files.Node
	due  time.Duration
}

func (e *Engine) lookLater(s *site, n *files.Node) { e.enqueue(0, s, n) }

func (e *Engine) enqueue(round int, s *site, n *files.Node) {
	e.youngest[round] = append(e.youngest[round], youngFile{s, n, state.Now() + lookAfter[round]})
	if len(e.youngest[round]) == 1 {
		e.scheduleLook(round)
	}
}

func (e *Engine) scheduleLook(round int) {
	time.AfterFunc(lookAfter[round], func() { e.config.State.Do(func() { e.lookAtDue(round) }) })
}

func (e *Engine) lookAtDue(round int) {
	mapped := filesByProcess{}
	waiting := e.youngest[round]
	for len(waiting) > 0 && waiting[0].due <= state.Now()+lookAfter[round]/2 {
		if young := waiting[0]; !e.classify(young, mapped) && round+1 < len(lookAfter) {
			e.enqueue(round+1, young.site, young.node)
		}
		waiting = waiting[1:]
	}
	e.youngest[round] = waiting
	if len(waiting) > 0 {
		e.scheduleLook(round)
	} else {
		e.youngest[round] = nil
	}
}

// lookAtAll consults /proc now, for a command that is about to show the result.
func (e *Engine) lookAtAll() {
	mapped := filesByProcess{}
	for _, waiting := range e.youngest {
		for _, young := range waiting {
			e.classify(young, mapped)
		}
	}
}

// filesByProcess has what was read from /proc for one purpose, so that it is read once.
type filesByProcess map[int]map[proc.FileID]bool

func (known filesByProcess) has(pid int, read func(pid int) map[proc.FileID]bool, s *site, n *files.Node) bool {
	found, ok := known[pid]
	if !ok {
		found = read(pid)
		known[pid] = found
	}
	return found[proc.FileID{Device: s.device, LowInode: uint32(n.ID)}]
}

// classify reports whether there is no more to learn of a file.
func (e *Engine) classify(young youngFile, mapped filesByProcess) (settled bool) {
	s, n := young.site, young.node
	if !n.Collectable() || n.Flags&gc.Data == 0 || !n.Maker.Alive() {
		return true
	}
	e.config.State.Step()
	isMapped := mapped.has(n.Maker.PID, proc.MappedFiles, s, n)
	inRoot := len(n.Names) > 0 && n.Names[0].Dir == s.table.Root
	if isMapped && inRoot {
		e.config.Collector.SetFlags(&n.Object, n.Flags.Mapped())
	}
	return isMapped
}

// noteSemaphore is for a name that n was given by its making, or by a link.
func (s *site) noteSemaphore(n *files.Node, name files.Name, st *unix.Stat_t) {
	if n.Collectable() && n.IsRegular() && name.Dir == s.table.Root && st.Size == 32 {
		s.engine.config.Collector.SetFlags(&n.Object, n.Flags.Linked("", name.Base, st.Size))
	}
}
