package watch

import (
	"fmt"
	"time"

	"shmgc/internal/control/presence"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/state"
)

// No tmpfs is served twice. A daemon announces itself first and looks for others
// second, so of two that try at once, at least one sees the other. Looking takes
// the kernel some 10 ms, so it is done once for all that a round has found.

// retryAfter is how long a tmpfs that could not be had is left alone.
const retryAfter = 5 * time.Second

// candidate is a tmpfs that was reached in a way that works again.
type candidate struct {
	mount              store.Mount
	filesystem, device uint64
	name               string
	views              []*view // that have it
	newcomers          []int   // processes of those, whose environment is yet to be read

	err error // why it is not watched
}

// begin starts to watch each of the candidates, or sets its err.
func (e *Engine) begin(candidates []*candidate) {
	for _, c := range candidates {
		c.err = e.config.Announcer.Watch(c.filesystem)
	}
	if !e.config.Reserved {
		e.refuseServed(candidates)
	}
	for _, c := range candidates {
		if c.err == nil {
			c.err = e.beginSite(c)
		}
		if c.err != nil {
			c.mount.Close()
			e.config.Announcer.Unwatch(c.filesystem)
			e.discovery.refused[c.filesystem] = state.Now()
		}
	}
}

func (e *Engine) refuseServed(candidates []*candidate) {
	others, err := presence.Find()
	others = others.Except(e.config.Announcer).WithEarlyReleases()
	for _, c := range candidates {
		if c.err == nil {
			c.err = err
		}
		if c.err == nil {
			c.err = others.CheckUnserved(c.device, c.filesystem)
		}
	}
}

func (e *Engine) beginSite(c *candidate) error {
	if err := store.CheckByID(c.mount.Root); err != nil {
		return fanotify.Explain(fmt.Errorf("open its files by handle: %w", err))
	}
	group, err := e.emptiestGroup()
	if err == nil {
		err = e.groups.all[group].Watch(c.mount.Root)
	}
	if err != nil {
		e.config.History.Warn("a tmpfs is not watched: " + err.Error())
		return fanotify.Explain(fmt.Errorf("have fanotify watch it: %w", err))
	}
	s := e.addSite(e.lastSource+1, c.filesystem, c.device, group)
	s.name = c.name
	s.reached(c.mount)
	s.startOver()
	for _, v := range c.views {
		v.site = s
	}
	for _, pid := range c.newcomers {
		e.readEnvironment(s, pid)
	}
	e.config.Log.Info("watching", "tmpfs", s.label())
	return nil
}
