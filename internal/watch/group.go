package watch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/holders"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/state"
)

// Each site has a queue of its own as far as they go round, so that a flood on
// one overflows no other's. The kernel allows a user 128.
const maxGroups = 64

// batchTime is how long events are left to gather after the first. Reading at
// once would cost the programs more, since each event would wake the daemon.
// A job's watcher has no evidence to catch, and can wait longer.
func (e *Engine) batchTime() time.Duration {
	if e.config.ForJob {
		return 8 * time.Millisecond
	}
	return 2 * time.Millisecond
}

type groups struct {
	all    []fanotify.Group // the supervisor keeps each under its index + 1
	spools []*spool         // one for each
	epoll  int
	// emptyAt is when each was last seen empty. An event has no time, but it is later than that.
	emptyAt [maxGroups]time.Duration
}

// ready returns for each group whether the kernel has events of it.
func (g *groups) ready() (ready [maxGroups]bool) {
	var events [maxGroups]unix.EpollEvent
	n, err := unix.EpollWait(g.epoll, events[:], 0)
	for i := range g.all {
		ready[i] = err != nil
	}
	for _, event := range events[:max(n, 0)] {
		ready[event.Fd] = true
	}
	return ready
}

// noteIfIdle updates emptyAt of the groups that have no event.
func (g *groups) noteIfIdle() {
	now, ready := state.Now(), g.ready()
	for i, s := range g.spools {
		if !ready[i] && len(s.waiting()) == 0 {
			g.emptyAt[i] = now
		}
	}
}

func (e *Engine) openGroups(kept map[uint64]int, stateLost bool) (err error) {
	g := &e.groups
	g.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.Ftruncate(e.config.Buffer, spoolsOffset+maxGroups*spoolSize)
	}
	for id := uint64(1); err == nil && kept[id] != 0; id++ {
		err = e.addGroup(fanotify.Group(kept[id]))
		if stateLost {
			_ = unix.FanotifyMark(kept[id], unix.FAN_MARK_FLUSH|unix.FAN_MARK_FILESYSTEM, 0, unix.AT_FDCWD, "") // or else their events are ignored
		}
	}
	for _, s := range e.sites() {
		if s.group >= len(g.all) { // the supervisor never got it
			s.end()
		}
	}
	return err
}

func (e *Engine) addGroup(group fanotify.Group) error {
	g := &e.groups
	s, err := openSpool(e.config.Buffer, len(g.all), group)
	if err == nil {
		err = unix.EpollCtl(g.epoll, unix.EPOLL_CTL_ADD, int(group), &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(len(g.all))})
	}
	if err == nil {
		g.all, g.spools = append(g.all, group), append(g.spools, s)
	}
	return err
}

// emptiestGroup returns the index of the group with the fewest sites, which may be a new one.
func (e *Engine) emptiestGroup() (emptiest int, err error) {
	g := &e.groups
	sites := make([]int, len(g.all))
	for _, s := range e.bySource {
		sites[s.group]++
	}
	for i := range sites {
		if sites[i] < sites[emptiest] {
			emptiest = i
		}
	}
	if len(sites) == maxGroups || len(sites) > 0 && sites[emptiest] == 0 {
		return emptiest, nil
	}
	newGroup := fanotify.NewGroup
	if e.config.ForJob {
		newGroup = fanotify.NewUnprivilegedGroup
	}
	group, err := newGroup()
	if errors.Is(err, unix.EMFILE) && len(sites) > 0 {
		return emptiest, nil
	}
	if err != nil {
		return 0, err
	}
	_ = e.config.Keep(uint64(len(g.all)+1), int(group)) // without a supervisor there is no successor
	return len(g.all), e.addGroup(group)
}

// awaitEvents is called without the lock, and never returns.
func (e *Engine) awaitEvents() {
	var ready [1]unix.EpollEvent
	epoll := e.groups.epoll
	// Go's poller watches a second epoll, and is told of the first only while idle.
	// Otherwise each event of a busy program would wake some thread.
	outer, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.EpollCtl(outer, unix.EPOLL_CTL_ADD, epoll, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT})
	}
	if err != nil {
		panic(fmt.Errorf("wait for events: %w", err))
	}
	_ = unix.SetNonblock(outer, true)                             // makes os.NewFile use Go's poller
	conn, _ := os.NewFile(uintptr(outer), "events").SyscallConn() // it is open
	err = conn.Read(func(uintptr) (done bool) {
		for {
			if n, _ := unix.EpollWait(outer, ready[:], 0); n <= 0 {
				return false
			}
			time.Sleep(e.batchTime())
			e.config.State.Do(e.takeInBacklog)
			_ = unix.EpollCtl(outer, unix.EPOLL_CTL_MOD, epoll, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}) // it is there
		}
	})
	panic(fmt.Errorf("wait for events: %w", err))
}

const (
	// maxBatch is how many bytes of one group's events are taken in before the others have their turn.
	maxBatch = 256 << 10
	// chunkEvents is how many are handled between two reads.
	chunkEvents = 256
)

// spoolAll reads ahead for every group. It is for long work, and handles nothing.
func (e *Engine) spoolAll() {
	e.config.State.Step()
	ready := e.groups.ready()
	for i := range e.groups.spools {
		if ready[i] {
			e.drain(i)
		}
	}
	if !e.backlogPlanned && e.hasBacklog() { // of which the kernel will not remind anybody
		e.backlogPlanned = true
		go e.config.State.Do(func() {
			e.backlogPlanned = false
			e.takeInBacklog()
		})
	}
}

func (e *Engine) hasBacklog() bool {
	return slices.ContainsFunc(e.groups.spools, func(s *spool) bool { return len(s.waiting()) > 0 })
}

// keepUp gives each group that has events a turn.
func (e *Engine) keepUp() {
	ready := e.groups.ready()
	for i, s := range e.groups.spools {
		if ready[i] || len(s.waiting()) > 0 {
			e.takeIn(i, maxBatch)
		}
	}
}

// takeInBacklog is keepUp until the spools are empty. It lets others in meanwhile.
func (e *Engine) takeInBacklog() {
	for e.keepUp(); e.hasBacklog(); e.keepUp() {
		e.config.State.Yield()
	}
}

// catchUp takes in every event that was queued for the site until now.
func (s *site) catchUp() { s.engine.catchUp(s.group) }

func (e *Engine) catchUp(group int) {
	const longestEvent = 384
	e.takeIn(group, len(e.groups.spools[group].waiting())+(fanotify.QueueLength()+1)*longestEvent)
	e.followTrails(group) // in a flood they have not ended
}

// takeIn handles a group's events until there are no more, or so many bytes of them were handled.
func (e *Engine) takeIn(group, most int) {
	s := e.groups.spools[group]
	for handled := 0; ; {
		now := state.Now()
		e.drain(group)
		chunk := firstEvents(s.waiting(), chunkEvents)
		if len(chunk) == 0 {
			e.endTrails(group)
			e.settleReports(group)
			e.groups.emptyAt[group] = now
			return
		}
		if handled > 0 {
			e.spoolAll()
		}
		if handled >= most {
			e.limitTrails()
			return
		}
		e.handle(group, chunk, e.groups.emptyAt[group])
		s.advance(len(chunk))
		handled += len(chunk)
	}
}

// finishBuffer handles the events that a release without spools had in hand.
func (e *Engine) finishBuffer() {
	buffer := make([]byte, spoolsOffset)
	_, _ = unix.Pread(e.config.Buffer, buffer, 0) // or else it has none
	e.handle(int(binary.NativeEndian.Uint32(buffer)), buffer[spoolHeader:], 0)
	clear(buffer)
	_, _ = unix.Pwrite(e.config.Buffer, buffer, 0) // or else they are taken in again
}

func (e *Engine) handle(group int, events []byte, since time.Duration) {
	b := batch{e, since, map[int]holders.Sighting{}}
	for event := range fanotify.Events(events) {
		b.handle(group, event)
		e.config.State.Step()
	}
	e.config.State.Commit()
}
