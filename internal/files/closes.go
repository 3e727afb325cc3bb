package files

import (
	"os"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fanotify"
)

// No request marks the last munmap of a file. But the store announces it as a
// close, so a file that is only mapped need not be asked about again and again.

type closes struct {
	group  fanotify.Group
	state  listening
	buffer []byte
}

type listening int

const (
	notYet listening = iota
	listens
	cannot
)

// hearOfClose has the collector told when the open file fd is closed by anybody, if that can be done.
func (t *Table) hearOfClose(fd int) (willHear bool) {
	c := &t.closes
	if c.state == notYet {
		c.state = cannot
		if group, err := fanotify.NewGroup(); err == nil {
			c.group, c.state, c.buffer = group, listens, make([]byte, 64<<10)
			go t.awaitCloses()
		}
	}
	return c.state == listens && c.group.WatchClose(fd) == nil
}

func (t *Table) awaitCloses() {
	for {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(t.closes.group), Events: unix.POLLIN}}, -1) // the read tells
		t.config.State.Do(func() { t.takeInSomeCloses() })
	}
}

// TakeInCloses makes the files that were closed by now due for a check.
func (t *Table) TakeInCloses() {
	for t.takeInSomeCloses() {
	}
}

func (t *Table) takeInSomeCloses() (more bool) {
	c := &t.closes
	if c.state != listens {
		return false
	}
	size, own := c.group.Read(c.buffer), os.Getpid()
	for event := range fanotify.Events(c.buffer[:size]) {
		if event.Mask&fanotify.Overflow != 0 {
			t.config.Collector.RecheckBusy()
		} else if n := t.nodes[t.config.Store.IDOf(event.File.Generation, event.File.Inode)]; n != nil && event.PID != own {
			t.config.Collector.Closed(&n.Object)
		}
	}
	return size > len(c.buffer)/2
}
