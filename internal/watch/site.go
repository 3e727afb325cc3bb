package watch

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/logs"
	"shmgc/internal/collector"
	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
	"shmgc/mountopts"
)

// site is a watched tmpfs.
type site struct {
	engine     *Engine
	source     collector.SourceID
	filesystem uint64 // its id from statfs, which no later tmpfs has
	publicID   string
	device     uint64
	group      int
	name       string // of its container; empty for Config.Dir
	cgroup     string // of its container's first process; empty if not known
	optedOut   bool   // for good

	// These are of a container's site: see tenant.go and terms.go.
	tenant  tenant
	terms   terms
	options mountopts.Config // follow from the terms, like the next two
	isAsked bool
	policy  *gc.Policy
	// reread is since when its pod's record is being read again, or 0: see stranger.go.
	reread, lastStranger time.Duration
	rereadFailure        error

	// lastUnseen is the highest inode number that may have been given out unseen.
	// tmpfs counts them up, so a file with a higher one was made under watch.
	lastUnseen uint64

	store *store.Store // whose Root is -1 while the site is not reached
	table *files.Table
	reach reach
	// busy has the files that were in use when they were last asked about, and until when they count as that.
	busy map[*files.Node]time.Duration
	// staged has the files whose names are set aside. The table still has the real ones.
	staged map[*files.Node]*removal

	reports reports
	// forgives says that the shim is in use here, so that removed names are remembered.
	forgives bool
	// These are of a job's site: see job.go.
	covered      map[*files.Node]bool // the directories whose events are heard
	wasRestored  bool                 // from the journal
	isDoubted    bool                 // every plain file so far is kept
	hasUncovered bool                 // a directory, into which the job could move a file
}

// addSite enters a site in the engine's tables.
func (e *Engine) addSite(source collector.SourceID, filesystem, device uint64, group int) *site {
	s := &site{
		engine: e, source: source, filesystem: filesystem, publicID: publicIDOf(filesystem), device: device, group: group,
		lastUnseen: math.MaxUint64, store: store.Unreached(device, !e.config.ForJob), busy: map[*files.Node]time.Duration{},
		staged: map[*files.Node]*removal{}, covered: map[*files.Node]bool{}, reports: newReports(e.reportShare), forgives: e.config.ForJob,
	}
	e.bySource[source], e.byFilesystem[filesystem] = s, s
	e.lastSource = max(e.lastSource, source)
	s.save()
	s.table = files.NewPart(source, files.Config{
		Store: s.store, State: e.config.State, Holders: e.config.Holders, History: e.config.History,
		Collector: e.config.Collector, Engine: s, Watch: s,
	})
	e.config.Collector.SetSource(source, s)
	s.govern()
	return s
}

// startOver counts all that exists now as made unseen. The site is reached.
func (s *site) startOver() {
	newest, err := s.store.NewestInode()
	if err != nil { // it is full or read-only, and the next event tries again
		newest = math.MaxUint64
	}
	s.lastUnseen = newest
	s.table.NoteBlindness()
	s.table.DropUnlinked(s.engine.spoolAll)
	if s.engine.config.ForJob {
		clear(s.covered)
		s.cover(s.table.Root)
	} else if highest := s.walk(); highest > newest && highest-newest > 1<<31 {
		// Without inode64 the numbers start again after 2^32 files. Then the newer ones count as unseen.
		s.lastUnseen = highest
	}
	s.save()
}

func (s *site) walk() (highestInode uint64) {
	return s.table.Walk(s.engine.spoolAll, len(s.staged) == 0)
}

// resume takes up what the predecessor had in hand on the site.
func (s *site) resume() {
	if s.table.WasSweeping() && s.use() == nil {
		s.table.SettleSweep()
	}
	if s.engine.config.ForJob && s.wasRestored { // the job goes on reporting to the predecessor for a while
		s.doubtSets()
		s.hasUncovered = true // for all that is known
	}
	hasFiles := false
	var nameless []*files.Node // as those on the predecessor's trails are
	for n := range s.table.All() {
		hasFiles = hasFiles || n.Collectable()
		s.lookOutFor(n, n.Maker)
		if n.IsRegular() && len(n.Names) == 0 {
			nameless = append(nameless, n)
		}
	}
	if !hasFiles && len(nameless) == 0 || s.use() != nil {
		return
	}
	_, _ = s.store.NewestInode() // which opening by id depends on; a full store has no answer
	s.walk()
	s.dropUnlinked(nameless)
}

// Missed implements files.Watch.
func (s *site) Missed(st *unix.Stat_t) bool { return st.Ino <= s.lastUnseen }

// loseSight keeps for good every file that may have gained a holder unseen.
func (s *site) loseSight(why string) {
	s.table.MarkAll(gc.Unidentified)
	clear(s.busy)
	s.lastUnseen = math.MaxUint64
	s.save()
	s.engine.config.History.Warn(why + "; the files that were there are kept, and new ones are collected again")
	s.log().Warn(why)
}

// endIfUnselected ends a site that was found under another only= or except=. One
// that has asked for anything stays, so that this is not forgotten.
func (s *site) endIfUnselected() {
	if s.cgroup != "" && !s.optedOut && len(s.terms.Wishes) == 0 && !s.engine.selects(s.cgroup) {
		s.end()
	}
}

func (s *site) label() string {
	return cmp.Or(s.place().Label(), s.engine.config.Dir)
}

// log returns a logger whose lines say which site they are about.
func (s *site) log() *slog.Logger {
	return s.engine.config.Log.With("tmpfs", s.label(), logs.Place(s.place()))
}

func (s *site) record() *journal.Site {
	return &journal.Site{
		Source: uint64(s.source), Filesystem: s.filesystem, Device: s.device, Group: uint32(s.group),
		Name: s.name, Cgroup: s.cgroup, LastUnseen: s.lastUnseen, OptedOut: s.optedOut,
		Tenant: encoded(s.tenant), Terms: encoded(s.terms),
	}
}

// recall takes in what a record says of the site's containers.
func (s *site) recall(r *journal.Site) error {
	s.name, s.cgroup, s.optedOut, s.tenant, s.terms = r.Name, r.Cgroup, r.OptedOut, tenant{}, terms{}
	defer s.govern()
	return errors.Join(json.Unmarshal([]byte(cmp.Or(r.Tenant, "{}")), &s.tenant), json.Unmarshal([]byte(cmp.Or(r.Terms, "{}")), &s.terms))
}

// encoded returns a struct as JSON, or "" if there is nothing in it.
func encoded(value any) string {
	text, _ := json.Marshal(value) // numbers and strings only
	if string(text) == "{}" {
		return ""
	}
	return string(text)
}

func (s *site) save() { s.engine.config.State.Journal.Append(s.record()) }

// end forgets a site that is gone, or can no longer be reached. If it turns up
// again, all that is on it counts as made unseen.
func (s *site) end() {
	s.engine.Stop()
	if groups := s.engine.groups.all; s.engine.config.Dir == "" && s.group < len(groups) && s.find() == nil {
		_ = groups[s.group].Unwatch(s.store.Root) // or else its events are ignored
	}
	s.drop()
	s.letGo()
	gone := s.record()
	gone.Gone = true
	s.engine.config.State.Journal.Append(gone)
	s.engine.config.Announcer.Unwatch(s.filesystem)
	s.log().Info("no longer watching")
}

func (s *site) drop() {
	s.dropReports()
	s.table.Untrack()
	s.engine.config.Collector.SetSource(s.source, nil)
	delete(s.engine.bySource, s.source)
	delete(s.engine.byFilesystem, s.filesystem)
	s.endHistory()
}

func (s *site) isEnded() bool { return s.engine.bySource[s.source] != s }

// LetGo implements files.Engine.
func (s *site) LetGo(n *files.Node) {
	delete(s.busy, n)
	s.stopLookingFor(n)
	s.forgetSizable(n)
	delete(s.covered, n)
}

// Stale implements files.Engine. There is no cache to tell.
func (s *site) Stale(*files.Node) {}

// relieve waives the graces while the tmpfs is nearly full. The site is reached.
func (s *site) relieve() {
	c := s.engine.config.Collector
	if _, orphans := c.Spare(); orphans == 0 || s.options.DryRun || !s.store.Space().NearlyFull() {
		return
	}
	for _, o := range c.OrphansOf(s.source) {
		c.Reclaim(o, proc.Thread{})
	}
}

var errUnreachable = errors.New("the tmpfs cannot be reached")

func isGone(err error) bool { return errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOENT) }
