package watch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fanotify"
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
	name, cgroup       string
	views              []*view // that have it

	err error // why it is not watched
}

// refusal is why a tmpfs could not be had, and when.
type refusal struct {
	err error
	at  time.Duration
}

// propose makes a candidate of the tmpfs of a view.
func (e *Engine) propose(v *view, name, cgroup string) {
	d := &e.discovery
	m, filesystem, err := e.open(v.mount.Device)
	if refused := d.refused[filesystem]; err == nil && refused.err != nil {
		m.Close()
		err = refused.err
	}
	if err != nil {
		v.unwatched = unwatchedFor(name, err)
		return
	}
	d.found[v.mount.Device] = &candidate{mount: m, filesystem: filesystem, device: v.mount.Device, name: name, cgroup: cgroup, views: []*view{v}}
}

func unwatchedFor(name string, err error) control.Unwatched {
	if errors.Is(err, presence.ErrMounted) || errors.Is(err, presence.ErrWatched) {
		return unwatched(name, control.ReasonServed, err.Error())
	}
	return unwatched(name, control.ReasonFailed, err.Error())
}

// beginFound begins the candidates of a round.
func (e *Engine) beginFound() {
	d := &e.discovery
	maps.DeleteFunc(d.refused, func(_ uint64, r refusal) bool { return d.round-r.at > retryAfter })
	if len(d.found) > 0 {
		e.begin(slices.Collect(maps.Values(d.found)))
		clear(d.found)
	}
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
			e.discovery.refused[c.filesystem] = refusal{c.err, e.discovery.round}
			for _, v := range c.views {
				v.unwatched = unwatchedFor(c.name, c.err)
			}
		}
	}
}

func (e *Engine) refuseServed(candidates []*candidate) {
	others, err := presence.FindAll()
	others = others.Except(e.config.Announcer)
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
	watch := fanotify.Group.Watch
	if e.config.ForJob {
		watch = fanotify.Group.WatchDirectory
	} else if err := store.CheckByID(c.mount.Root); err != nil {
		return fanotify.Explain(fmt.Errorf("open its files by handle: %w", err))
	}
	group, err := e.emptiestGroup()
	if err == nil {
		err = watch(e.groups.all[group], c.mount.Root)
	}
	if err != nil && e.config.ForJob {
		return fmt.Errorf("fanotify is refused to a plain user: %w", err)
	} else if err != nil {
		e.config.History.Warn("a tmpfs is not watched: " + err.Error())
		return fanotify.Explain(fmt.Errorf("have fanotify watch it: %w", err))
	}
	s := e.addSite(e.lastSource+1, c.filesystem, c.device, group)
	s.name, s.cgroup, s.tenant.IsMissing = c.name, c.cgroup, e.config.Dir == "" && c.name != hostName
	s.govern()
	s.reached(c.mount)
	s.startOver()
	for _, v := range c.views {
		v.join(s, true)
	}
	s.log().Info("watching")
	return nil
}
