package watch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"shmgc/internal/control"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Nothing announces a container. But each begins with a new process, so the list
// of processes is read whenever the last pid has changed, and at once when the feed
// tells of an exec. A process may set its namespaces up after it was first seen,
// so it is looked at again while it is young, and then only seldom.
//
// A round first looks at processes, which puts each in a view, and then judges those views.

const (
	pollEvery  = 400 * time.Millisecond
	youth      = 3 * time.Second
	sweepEvery = 30 * time.Second // of all processes
	sweepSize  = 200              // each so many namespaces add a sweepEvery, which bounds its share of a core
	hurryAfter = 5 * time.Millisecond
)

type discovery struct {
	processes  map[int]*member
	namespaces map[uint64]*namespace   // by inode
	prepared   map[mounts.Tmpfs]bool   // on the host, by a runtime
	speakers   map[int]journal.Speaker // by pid
	refused    map[uint64]refusal      // by filesystem
	lastPID    string
	lastSweep  time.Duration
	hasYoung   bool

	// For the next round.
	hurried bool           // it is due soon
	execed  map[int]bool   // processes to look at
	doubted map[*site]bool // could not be reached
	// hasMetNewcomer says that a process of an unknown view has used a site. It may be only a visitor there.
	hasMetNewcomer bool
	hasNewPolicy   bool // some site has, and so have its SysV segments

	// Of this round.
	round    time.Duration // when it began
	isUnsure bool          // a process or a namespace has not answered, of which nothing is known yet
	touched  map[*view]bool
	reread   map[*namespace]bool
	found    map[uint64]*candidate // by device
}

// member is a process that was seen.
type member struct {
	since    time.Duration
	view     *view  // nil if it has none, or could not be asked
	ipc      uint64 // its IPC namespace, when it last told that
	isStuck  bool   // at the last look, it or its mount table did not answer
	hadElder bool   // in its view, who spoke for the container
	met      bool   // it has used a site
}

func newDiscovery() discovery {
	return discovery{
		processes: map[int]*member{}, namespaces: map[uint64]*namespace{},
		speakers: map[int]journal.Speaker{}, refused: map[uint64]refusal{}, execed: map[int]bool{}, doubted: map[*site]bool{},
		touched: map[*view]bool{}, reread: map[*namespace]bool{}, found: map[uint64]*candidate{},
	}
}

func (e *Engine) startDiscovery() error {
	if err := e.checkNeeds(); err != nil {
		return err
	}
	for _, s := range e.bySource {
		if err := e.config.Announcer.Watch(s.filesystem); err != nil {
			return err
		}
	}
	if e.config.Dir == "" {
		for _, s := range e.sites() {
			s.endIfUnselected()
			for _, a := range s.tenant.Awaited {
				s.await(a)
			}
		}
		e.discover(true)
		e.lookAtHostsMounts()
		go e.followHostsMounts()
		go e.repeat(pollEvery, func() { e.discover(false) })
		return nil
	}
	if len(e.bySource) == 0 {
		if err := e.beginDir(); err != nil {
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
	m, filesystem, err := adopt(e.openDir(place.Device))
	if err != nil {
		return fanotify.Explain(fmt.Errorf("take hold of the tmpfs: %w", err))
	}
	c := &candidate{mount: m, filesystem: filesystem, device: place.Device}
	e.begin([]*candidate{c})
	return c.err
}

// checkDir ends the watch of one tmpfs once that is unmounted. The mount table
// tells without touching it, except of a new tmpfs that has the same device.
func (e *Engine) checkDir() {
	for _, s := range e.sites() {
		table, err := mounts.OwnTable()
		mounted := slices.ContainsFunc(table.Tmpfs, func(m mounts.Tmpfs) bool { return m.Device == s.device && m.Dir == e.config.Dir })
		if err == nil && !mounted || e.discovery.doubted[s] && errors.Is(s.use(), errUnreachable) {
			s.end()
			close(e.ended)
		}
		delete(e.discovery.doubted, s)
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
	d.round = state.Now()
	for pid := range d.execed {
		delete(d.execed, pid)
		e.lookAsNew(pid)
	}
	if len(d.doubted) > 0 || d.hasMetNewcomer {
		e.discover(false)
	}
	e.judgeTouched()
	if d.hasNewPolicy {
		e.scanSegments()
	}
}

// discover looks at the processes that are new or young, or at all, and ends the
// sites that are mounted no more.
func (e *Engine) discover(all bool) {
	d := &e.discovery
	d.round = state.Now()
	all = all || d.round-d.lastSweep > sweepEvery*time.Duration(1+len(d.namespaces)/sweepSize)
	lastPID := proc.LastPID()
	if !all && lastPID == d.lastPID && !d.hasYoung && len(d.doubted) == 0 {
		return
	}
	pids, err := proc.PIDs()
	if err != nil {
		return
	}
	since := d.round
	if d.lastSweep == 0 { // the first round
		since -= youth
	}
	d.lastPID, d.hasYoung, d.isUnsure, d.hasMetNewcomer = lastPID, false, false, false
	if all {
		d.lastSweep = d.round
	}
	ended := d.processes
	d.processes = make(map[int]*member, len(pids))
	for _, pid := range pids {
		m := ended[pid]
		if m == nil {
			m = &member{since: since}
		}
		delete(ended, pid)
		d.processes[pid] = m
		if d.round-m.since < youth || all || m.view != nil && d.doubted[m.view.site] {
			e.lookAtProcess(pid, m)
		}
	}
	for pid, m := range ended {
		m.moveTo(nil, pid)
	}
	maps.DeleteFunc(d.speakers, func(pid int, _ journal.Speaker) bool { return d.processes[pid] == nil })
	for s := range d.doubted {
		d.refreshMountsOf(s.device)
	}
	d.pruneNamespaces()
	e.judgeTouched()
	e.endUnmounted()
	e.scanSegments()
}

// lookAsNew looks at a process, which is young from now on.
func (e *Engine) lookAsNew(pid int) *member {
	d := &e.discovery
	if d.processes[pid] == nil {
		d.processes[pid] = &member{}
	}
	m := d.processes[pid]
	m.since = d.round
	e.lookAtProcess(pid, m)
	return m
}

// lookAtProcess puts a process in its view. One that does not answer stays where it was, and young.
func (e *Engine) lookAtProcess(pid int, m *member) {
	d := &e.discovery
	if pid == os.Getpid() {
		return
	}
	e.config.State.Step()
	isYoung := d.round-m.since < youth
	d.hasYoung = d.hasYoung || isYoung
	place, err := proc.PlaceOf(pid)
	if errors.Is(err, os.ErrPermission) && proc.Alive(pid) {
		e.config.History.Warn("the daemon may not look at some processes, and so misses their containers; see its AppArmor or SELinux profile")
	}
	m.isStuck = errors.Is(err, proc.ErrStuck)
	if m.isStuck {
		m.since, d.hasYoung = d.round, true
		d.isUnsure = d.isUnsure || m.view == nil
		return
	} else if err != nil {
		m.moveTo(nil, pid)
		return
	}
	v := d.enter(place.Namespace, pid).viewFrom(place.Root)
	m.ipc = cmp.Or(place.IPC, m.ipc)
	m.isStuck = errors.Is(v.namespace.failure, proc.ErrStuck)
	if m.isStuck {
		m.since, d.hasYoung = d.round, true
	}
	if isYoung || v != m.view {
		v.active, v.newcomers = d.round, append(v.newcomers, pid)
	}
	m.moveTo(v, pid)
	d.touched[v] = true
}

func (m *member) moveTo(v *view, pid int) {
	if v == m.view {
		return
	}
	if m.view != nil {
		delete(m.view.members, pid)
	}
	if v != nil {
		v.members[pid] = m
	}
	m.view, m.hadElder = v, false
}

// judgeTouched ends a round of looking at processes.
func (e *Engine) judgeTouched() {
	d := &e.discovery
	for v := range d.touched {
		e.config.State.Step()
		e.judge(v)
	}
	e.beginFound()
	for v := range d.touched {
		e.readEnvironments(v)
	}
	clear(d.touched)
	e.checkPurposes()
}

// endUnmounted ends the sites that no namespace has. A pod's tmpfs stays mounted
// on the host between two runs of its container.
func (e *Engine) endUnmounted() {
	d := &e.discovery
	mounted := d.mountedAsShm()
	if slices.ContainsFunc(e.sites(), func(s *site) bool { return !mounted[s.device] }) {
		d.refresh(d.host())
		d.pruneNamespaces()
		mounted = d.mountedAsShm()
	}
	for _, s := range e.sites() {
		if mounted[s.device] && d.doubted[s] {
			s.reach.failure = s.find()
		}
		isNoShm := s.tenant.IsMissing && s.terms.Exclusion.Reason == control.ReasonOtherPurpose
		if !mounted[s.device] && !d.isUnsure || errors.Is(s.reach.failure, errReplaced) || isNoShm {
			s.end()
		}
	}
	clear(d.doubted)
}

// views returns the views that have a process.
func (d *discovery) views() (all []*view) {
	for _, n := range d.namespaces {
		for _, v := range n.views {
			if len(v.members) > 0 {
				all = append(all, v)
			}
		}
	}
	return all
}
