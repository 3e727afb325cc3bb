package watch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fanotify"
	"shmgc/internal/state"
)

// Each site has a queue of its own as far as they go round, so that a flood on
// one overflows no other's. The kernel allows a user 128.
const maxGroups = 64

// batchTime is how long events are left to gather after the first. Reading at
// once would cost the programs more, since each event would wake the daemon.
const batchTime = 2 * time.Millisecond

// The events in hand lie in a memory file that outlives the worker: the number
// of their group, and then the events. So none is lost between a read and the
// commit. A successor takes them in again, which does no harm.
const (
	eventsOffset = 8
	bufferSize   = 64 << 10
)

type groups struct {
	all    []fanotify.Group // the supervisor keeps each under its index + 1
	epoll  int
	buffer []byte
	// emptyAt is when each was last seen empty. An event has no time, but it is later than that.
	emptyAt [maxGroups]time.Duration
}

// noteIfIdle updates emptyAt if no group has an event.
func (g *groups) noteIfIdle() {
	var ready [1]unix.EpollEvent
	now := state.Now()
	if n, err := unix.EpollWait(g.epoll, ready[:], 0); n == 0 && err == nil {
		for i := range g.all {
			g.emptyAt[i] = now
		}
	}
}

func (e *Engine) openGroups(kept map[uint64]int, stateLost bool) (err error) {
	g := &e.groups
	g.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil {
		err = unix.Ftruncate(e.config.Buffer, bufferSize)
	}
	if err == nil {
		g.buffer, err = unix.Mmap(e.config.Buffer, 0, bufferSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	}
	for id := uint64(1); err == nil && kept[id] != 0; id++ {
		err = g.add(fanotify.Group(kept[id]))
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

func (g *groups) add(group fanotify.Group) error {
	err := unix.EpollCtl(g.epoll, unix.EPOLL_CTL_ADD, int(group), &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(len(g.all))})
	if err == nil {
		g.all = append(g.all, group)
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
	group, err := fanotify.NewGroup()
	if errors.Is(err, unix.EMFILE) && len(sites) > 0 {
		return emptiest, nil
	}
	if err != nil {
		return 0, err
	}
	_ = e.config.Keep(uint64(len(g.all)+1), int(group)) // without a supervisor there is no successor
	return len(g.all), g.add(group)
}

// awaitEvents is called without the lock, and never returns.
func (e *Engine) awaitEvents() {
	var ready [maxGroups]unix.EpollEvent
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
			time.Sleep(batchTime)
			n, _ := unix.EpollWait(epoll, ready[:], 0)
			for _, event := range ready[:max(n, 0)] {
				e.config.State.Do(func() { e.takeIn(int(event.Fd), maxBatch) })
			}
			_ = unix.EpollCtl(outer, unix.EPOLL_CTL_MOD, epoll, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}) // it is there
		}
	})
	panic(fmt.Errorf("wait for events: %w", err))
}

// maxBatch is how many events of one group are taken in before the others have their turn.
const maxBatch = 4096

// catchUp takes in every event that was queued for the site until now.
func (s *site) catchUp() { s.engine.takeIn(s.group, fanotify.QueueLength()+1) }

// takeIn handles a group's events until there are no more, or so many were handled.
func (e *Engine) takeIn(group, most int) {
	buffer := e.groups.buffer
	for handled := 0; handled < most; {
		binary.NativeEndian.PutUint32(buffer, uint32(group))
		now := state.Now()
		size := e.groups.all[group].Read(buffer[eventsOffset:])
		if size == 0 {
			e.groups.emptyAt[group] = now
			return
		}
		handled += e.handleBuffer(eventsOffset+size, e.groups.emptyAt[group])
	}
}

// finishBuffer handles the events that the predecessor had in hand.
func (e *Engine) finishBuffer() { e.handleBuffer(bufferSize, 0) }

func (e *Engine) handleBuffer(end int, since time.Duration) (handled int) {
	buffer := e.groups.buffer
	group := int(binary.NativeEndian.Uint32(buffer))
	batch := newBatch(e, since)
	for event := range fanotify.Events(buffer[eventsOffset:end]) {
		batch.handle(group, event)
		e.config.State.Step()
		handled++
	}
	e.config.State.Commit()
	clear(buffer[:end])
	return handled
}
