package watch

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"time"

	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
	"shmgc/internal/sysv"
)

// Nothing announces a container. But each begins with a new process, so the list
// of processes is read whenever the last pid has changed, and at once when the feed
// tells of an exec. A process may set its namespaces up after it was first seen,
// so it is looked at again while it is young, and then only seldom.

const (
	pollEvery  = 400 * time.Millisecond
	youth      = 3 * time.Second
	sweepEvery = 30 * time.Second // of all processes
	hurryAfter = 5 * time.Millisecond
)

type discovery struct {
	processes map[int]*member
	views     map[string]*view // by mount namespace
	lastPID   string
	lastSweep time.Duration
	hasYoung  bool
	hurried   bool                     // a round is due soon
	execed    map[int]bool             // since the last round
	doubted   map[*site]bool           // could not be reached
	found     map[uint64]*candidate    // in this round, by device
	refused   map[uint64]time.Duration // when, by filesystem
}

// member is a process that was seen.
type member struct {
	since time.Duration
	view  *view // nil if it has none, or could not be asked
}

func newDiscovery() discovery {
	return discovery{
		processes: map[int]*member{}, views: map[string]*view{}, execed: map[int]bool{}, doubted: map[*site]bool{},
		found: map[uint64]*candidate{}, refused: map[uint64]time.Duration{},
	}
}

func (e *Engine) startDiscovery() error {
	if e.config.Dir == "" {
		e.discover(true)
		go e.repeat(pollEvery, func() { e.discover(false) })
		return nil
	}
	if len(e.bySource) == 0 {
		if err := e.beginDir(); err != nil {
			return err
		}
	}
	for _, s := range e.bySource {
		if err := e.config.Announcer.Watch(s.filesystem); err != nil {
			return err
		}
	}
	go e.repeat(2*time.Second, e.checkDir)
	return nil
}

// repeat is called without the lock, and never returns.
func (e *Engine) repeat(every time.Duration, fn func()) {
	for range time.Tick(every) {
		e.config.State.Do(fn)
	}
}

func (e *Engine) beginDir() error {
	place, err := mounts.At(e.config.Dir)
	if err != nil {
		return err
	}
	m, filesystem, err := open(0, place.Path, place.Device)
	if err != nil {
		return fanotify.Explain(fmt.Errorf("take hold of the tmpfs: %w", err))
	}
	c := &candidate{mount: m, filesystem: filesystem, device: place.Device}
	e.begin([]*candidate{c})
	return c.err
}

// beginFound ends a round of looking at processes.
func (e *Engine) beginFound() {
	d := &e.discovery
	maps.DeleteFunc(d.refused, func(_ uint64, at time.Duration) bool { return state.Now()-at > retryAfter })
	if len(d.found) > 0 {
		e.begin(slices.Collect(maps.Values(d.found)))
		clear(d.found)
	}
}

// checkDir ends the watch of one tmpfs once that is unmounted. The mount table
// tells without touching it, except of a new tmpfs that has the same device.
func (e *Engine) checkDir() {
	for _, s := range e.sites() {
		table, err := mounts.TmpfsTable(0)
		mounted := slices.ContainsFunc(table, func(m mounts.Tmpfs) bool { return m.Device == s.device && m.Dir == e.config.Dir })
		if err == nil && !mounted || e.discovery.doubted[s] && errors.Is(s.use(), errUnreachable) {
			s.end()
			close(e.ended)
		}
		delete(e.discovery.doubted, s)
	}
}

// waysTo yields processes through which a site may be reached, and where they have it.
func (e *Engine) waysTo(s *site) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		if e.config.Dir != "" {
			yield(0, e.config.Dir)
			return
		}
		for pid, m := range e.discovery.processes {
			if m.view != nil && m.view.site == s && !yield(pid, shm) {
				return
			}
		}
		// It may have passed to a process that is newer than the last round, or have none for now.
		pids, _ := proc.PIDs()
		for _, pid := range pids {
			if e.discovery.processes[pid] == nil && !yield(pid, shm) {
				return
			}
		}
		for _, m := range hostMounts(s.device) {
			if !yield(m.pid, m.dir) {
				return
			}
		}
	}
}

// doubt has the next round find out whether a site has ended.
func (e *Engine) doubt(s *site) {
	e.discovery.doubted[s] = true
	e.hurry()
}

// Hear is given the feed's news.
func (e *Engine) Hear(n proc.News) {
	if n.What == proc.Execed && len(e.groups.all) > 0 {
		e.groups.noteIfIdle() // then all that is heard of this process later came after its exec
	}
	switch {
	case e.config.Dir != "":
	case n.What == proc.Execed:
		e.discovery.execed[n.PID] = true
		e.hurry()
	case n.What == proc.Ended && n.Status != 0:
		e.config.Segments.ScanAllSoon()
	}
}

func (e *Engine) hurry() {
	if d := &e.discovery; !d.hurried && e.config.Dir == "" {
		d.hurried = true
		time.AfterFunc(hurryAfter, func() { e.config.State.Do(e.lookAtExeced) })
	}
}

func (e *Engine) lookAtExeced() {
	d := &e.discovery
	d.hurried = false
	round := state.Now()
	for pid := range d.execed {
		delete(d.execed, pid)
		d.processes[pid] = &member{since: round, view: e.viewOf(pid, round)}
		d.hasYoung = true
	}
	e.beginFound()
	if len(d.doubted) > 0 {
		e.discover(false)
	}
}

// discover looks at the processes that are new or young, or at all, and ends the
// sites that nobody has any more.
func (e *Engine) discover(all bool) {
	d := &e.discovery
	round := state.Now()
	all = all || round-d.lastSweep > sweepEvery
	lastPID := proc.LastPID()
	if !all && lastPID == d.lastPID && !d.hasYoung && len(d.doubted) == 0 {
		return
	}
	pids, err := proc.PIDs()
	if err != nil {
		return
	}
	isFirst := d.lastSweep == 0
	d.lastPID, d.hasYoung = lastPID, false
	if all {
		d.lastSweep = round
	}
	before := d.processes
	d.processes = make(map[int]*member, len(pids))
	for _, pid := range pids {
		m := before[pid]
		if m == nil && !isFirst {
			m = &member{since: round}
		} else if m == nil {
			m = &member{since: round - youth}
		}
		young := round-m.since < youth
		d.hasYoung = d.hasYoung || young
		d.processes[pid] = m
		if pid != os.Getpid() && (young || all || m.view != nil && d.doubted[m.view.site]) {
			m.view = e.viewOf(pid, round)
		}
	}
	e.beginFound()
	e.endUnseen()
}

// endUnseen forgets the views and the sites that no process has.
func (e *Engine) endUnseen() {
	d := &e.discovery
	views, sites := map[*view]bool{}, map[*site]bool{}
	for _, m := range d.processes {
		if m.view != nil {
			views[m.view], sites[m.view.site] = true, true
		}
	}
	maps.DeleteFunc(d.views, func(_ string, v *view) bool { return !views[v] })
	for _, s := range e.sites() {
		// A pod's tmpfs stays mounted on the host between two runs of its container.
		if !sites[s] && (d.doubted[s] || len(hostMounts(s.device)) == 0) {
			s.end()
		}
	}
	clear(d.doubted)
	if e.config.ScanSysV {
		e.config.Segments.ScanOnly(e.ipcNamespaces())
	}
}

// ipcNamespaces returns, by IPC namespace, a process that is in it and has a
// site. One process of a site that has opted out leaves its namespace out.
func (e *Engine) ipcNamespaces() map[uint64]sysv.Container {
	found, excluded := map[uint64]sysv.Container{}, map[uint64]bool{}
	for _, v := range e.discovery.views {
		if v.site != nil && v.site.optedOut {
			excluded[v.ipc] = true
		} else if v.site != nil && v.ipc != 0 {
			found[v.ipc] = sysv.Container{PID: v.witness, Name: v.site.name, Active: max(v.active, found[v.ipc].Active)}
		}
	}
	maps.DeleteFunc(found, func(inode uint64, _ sysv.Container) bool { return excluded[inode] })
	return found
}
