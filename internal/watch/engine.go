// Package watch is the second engine. It applies the rule to a tmpfs that stays
// a tmpfs, from fanotify's notifications. No program waits for it, unless it has the shim.
//
// A site is one watched tmpfs. The engine holds nothing of a site while that is
// quiet, since a descriptor would keep its memory alive: see reach.go. Events
// come late, so before anything is removed, all that are queued are taken in:
// see events.go and remove.go. Sites are found as discover.go says.
// The shim adds its reports and questions: see reporter.go and question.go.
//
// tmpfs counts inode numbers up. So the engine notes a site's newest when it starts or has
// lost sight, and tracks only higher ones.
//
// Everything here runs with the lock of package state held, unless it says
// otherwise. Since only commands and the shim wait for that lock, and the shim not for
// long, it is kept while /proc is read.
package watch

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"

	"shmgc/internal/base/quota"
	"shmgc/internal/collector"
	"shmgc/internal/control/presence"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
	"shmgc/internal/sysv"
	"shmgc/mountopts"
)

// Config is what an Engine is made of.
type Config struct {
	State     *state.State
	Holders   *holders.Table
	History   *history.History
	Collector *collector.Collector
	Segments  *sysv.Tracker
	Announcer presence.Announcer
	Log       *slog.Logger

	// Dir is the tmpfs to watch. If it is empty, that is every /dev/shm whose
	// first process is in a cgroup that the Options select.
	Dir string
	// Options are the node's: see Configure.
	Options mountopts.Config
	// Reserved says that whoever made Dir keeps other daemons away from it.
	Reserved bool
	// ForJob has only what the shim reports collected in Dir, which takes no privileges: see job.go.
	ForJob bool
	// ScanSysV has the IPC namespaces of those processes scanned too.
	ScanSysV bool
	// Buffer is a memory file that outlives the worker, for the spools.
	Buffer int
	// Keep has the supervisor hold a copy of a descriptor.
	Keep func(id uint64, fd int) error
}

// Engine watches the sites.
type Engine struct {
	config Config

	// INVARIANT: bySource and byFilesystem have the same sites, each under its own ids.
	bySource     map[collector.SourceID]*site
	byFilesystem map[uint64]*site
	lastSource   collector.SourceID

	groups             groups
	workers            [4]int // the pids of this worker and its predecessors, whose opens make no holder
	removals           removals
	makers             map[*holders.Holder]*maker
	trails             map[*site]*trails
	reported           map[*site]bool // on which a process has said hello
	rings, reportShare *quota.Quota
	discovery          discovery
	readers            chan struct{} // has an item for each record that is being read
	ended              chan struct{}
	// backlogPlanned says that takeInBacklog is about to be called.
	backlogPlanned bool
}

// New returns an Engine without sites, and adds it to the state.
func New(config Config) *Engine {
	e := &Engine{
		config: config, bySource: map[collector.SourceID]*site{}, byFilesystem: map[uint64]*site{},
		lastSource: collector.Segments, ended: make(chan struct{}), discovery: newDiscovery(), readers: make(chan struct{}, atOnce),
		makers: map[*holders.Holder]*maker{}, trails: map[*site]*trails{},
		reported: map[*site]bool{}, rings: quota.New(maxReporters), reportShare: quota.New(maxReports),
	}
	config.Holders.AfterDeath(e.reporterDied)
	config.Holders.AfterDeath(e.makerDied)
	config.State.Add(e)
	return e
}

// Start takes over the groups that the supervisor kept, and begins to watch. It
// is called without the lock. After stateLost, nothing that exists is known.
func (e *Engine) Start(kept map[uint64]int, stateLost bool) error {
	e.config.State.Lock()
	defer e.config.State.Unlock()
	copy(e.workers[1:], e.workers[:])
	e.workers[0] = os.Getpid()
	e.saveWorkers()
	if err := e.openGroups(kept, stateLost); err != nil {
		return err
	}
	salvaged := e.sites()
	if err := e.startDiscovery(); err != nil {
		return err
	}
	for _, s := range e.sites() {
		if stateLost && slices.Contains(salvaged, s) {
			s.watchAgain()
		}
		s.resume()
	}
	if err := e.openParking(kept); err != nil {
		return err
	}
	e.finishBuffer()
	for group := range e.groups.all {
		e.catchUp(group)
	}
	clear(e.workers[1:]) // their events are all taken in, and their pids will be used again
	e.saveWorkers()
	go e.awaitEvents()
	return nil
}

// Ended is closed once the tmpfs at Dir is no longer there.
func (e *Engine) Ended() <-chan struct{} { return e.ended }

// Yield ends the watch of one tmpfs, for the sake of a mount.
func (e *Engine) Yield(filesystem uint64) {
	if s := e.byFilesystem[filesystem]; s != nil {
		s.end()
	}
}

// Stop settles the removals that are under way.
func (e *Engine) Stop() {
	for e.finishOldestRemoval() {
	}
}

// sites returns the sites in the order in which they were found.
func (e *Engine) sites() (all []*site) {
	for _, source := range slices.Sorted(maps.Keys(e.bySource)) {
		all = append(all, e.bySource[source])
	}
	return all
}

// selected returns the site on a filesystem, or all for 0, with every event taken in.
func (e *Engine) selected(filesystem uint64) []*site {
	sites := slices.DeleteFunc(e.sites(), func(s *site) bool { return filesystem != 0 && s.filesystem != filesystem })
	for _, s := range sites {
		s.catchUp()
	}
	e.config.Holders.Refresh(holders.Background(e.config.State))
	e.config.Collector.CheckDue(holders.Background(e.config.State))
	return slices.DeleteFunc(sites, func(s *site) bool { return !s.isMeantBy(filesystem) })
}

// isMeantBy reports whether a command is about the site that asks about one filesystem, or all for 0.
func (s *site) isMeantBy(filesystem uint64) bool {
	return s.filesystem == filesystem || filesystem == 0 && !s.isVacant()
}

// isVacant reports whether no container is known to have had the site. That
// is also so of a pod's own tmpfs, if its containers have a volume instead.
func (s *site) isVacant() bool {
	t := &s.tenant
	if t.Pod == nil || t.WasUsed || len(s.containers()) > 0 {
		return t.IsMissing && t.Stranger == 0
	}
	for _, other := range s.engine.bySource {
		if other.party() == s.party() && len(other.containers()) > 0 {
			return true
		}
	}
	return false
}

// CatchUp takes in every event so far.
func (e *Engine) CatchUp() { e.selected(0) }

func (e *Engine) saveWorkers() { e.config.State.Journal.Append(&journal.Workers{PIDs: e.workers}) }

// Save implements state.Part.
func (e *Engine) Save() {
	e.saveWorkers()
	for _, speaker := range e.discovery.speakers {
		e.config.State.Journal.Append(&speaker)
	}
	for _, s := range e.bySource {
		s.save()
		s.table.Save()
	}
}

// Restore implements state.Part.
func (e *Engine) Restore(record journal.Record) error {
	switch r := record.(type) {
	case *journal.Workers:
		e.workers = r.PIDs
	case *journal.Speaker:
		e.discovery.speakers[r.PID] = *r
	case *journal.Site:
		return e.restoreSite(r)
	case journal.OfStore:
		s := e.bySource[collector.SourceID(r.Store())]
		if s == nil {
			return journal.ErrInconsistent
		}
		return s.table.Restore(record)
	default:
		return errors.ErrUnsupported
	}
	return nil
}

func (e *Engine) restoreSite(r *journal.Site) error {
	source := collector.SourceID(r.Source)
	s := e.bySource[source]
	if s == nil && (source <= collector.Segments || r.Group >= maxGroups || e.byFilesystem[r.Filesystem] != nil) {
		return journal.ErrInconsistent
	}
	if s == nil {
		s = e.addSite(source, r.Filesystem, r.Device, int(r.Group))
		s.wasRestored = true
	}
	s.lastUnseen = r.LastUnseen
	if r.Gone {
		s.drop()
		return nil
	}
	return s.recall(r)
}

// Upgrade implements state.Upgrader.
func (e *Engine) Upgrade(format int) {
	for _, s := range e.bySource {
		s.table.Upgrade(format)
	}
}

// Check implements state.Part.
func (e *Engine) Check() error {
	if len(e.bySource) != len(e.byFilesystem) {
		return fmt.Errorf("%d sites are on %d filesystems", len(e.bySource), len(e.byFilesystem))
	}
	for source, s := range e.bySource {
		if s.source != source || e.byFilesystem[s.filesystem] != s {
			return fmt.Errorf("site %d is out of place", source)
		}
		if err := s.table.Check(); err != nil {
			return err
		}
	}
	return nil
}
