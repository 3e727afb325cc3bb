package worker

import (
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/internal/base/quota"
	"shmgc/internal/collector"
	"shmgc/internal/control/presence"
	"shmgc/internal/daemon/link"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
	"shmgc/internal/sysv"
	"shmgc/internal/watch"
	"shmgc/mountopts"
)

// spareFDs are left out of the users' shares, for the daemon's own work.
const spareFDs = 1536

// parts are all that a worker knows, and a state.Part for the options.
type parts struct {
	config    mountopts.Config // in force
	state     *state.State
	holders   *holders.Table
	history   *history.History
	collector *collector.Collector
	// Either of these two is the engine.
	files    fs.Filesystem
	watcher  *watch.Engine
	segments *sysv.Tracker
	// mayScanOwn says that sysv=all is about the daemon's own IPC namespace.
	mayScanOwn bool
}

func (p *parts) scansOwn() bool { return p.mayScanOwn && p.config.SysV == "all" }

// lastPart makes the engine's part from the others.
type lastPart func(p *parts, descriptors *quota.Quota)

// fuseEngine completes filesystem with the other parts.
func fuseEngine(filesystem fs.Config) lastPart {
	return func(p *parts, descriptors *quota.Quota) {
		filesystem.State, filesystem.Holders, filesystem.History = p.state, p.holders, p.history
		filesystem.Collector, filesystem.Descriptors = p.collector, descriptors
		p.files = fs.New(filesystem)
	}
}

// assemble makes the parts, with nothing tracked.
func assemble(config mountopts.Config, j *journal.Journal, log *slog.Logger, mayScanOwn bool, addEngine lastPart) (p *parts, err error) {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail
	fds := int(min(limit.Cur, 1<<30))
	descriptors := quota.New(max(fds-spareFDs, fds/2))

	p = &parts{state: state.New(j), mayScanOwn: mayScanOwn}
	p.state.Add(p)
	p.holders, err = holders.New(holders.Config{
		State: p.state, Mode: config.Holders, Descriptors: descriptors, Warn: func(text string) { p.history.Warn(text) },
	})
	if err != nil {
		return nil, err
	}
	p.history = history.New(p.state, p.holders, log)
	p.collector = collector.New(p.state, p.holders, p.history)
	p.configure(config)

	p.segments, err = sysv.New(sysv.Config{
		State: p.state, Holders: p.holders, Collector: p.collector, Log: log, All: p.scansOwn(), Yields: config.Watch,
		OptsIn:    !config.Watch,
		Announcer: presence.Announcer(link.FDStore),
	})
	if err == nil {
		addEngine(p, descriptors)
	}
	return p, err
}

// discard frees parts that were never started.
func (p *parts) discard() {
	p.holders.Close()
	p.segments.Close()
}

// configure puts options in force.
func (p *parts) configure(config mountopts.Config) {
	p.config = config
	p.history.SetTolerance(config.Unlink == "tolerant", config.UnlinkWindow)
	p.collector.SetPolicy(config.Policy())
	if p.watcher != nil {
		p.watcher.Configure(config)
	}
	p.Save()
}

// Save implements state.Part.
func (p *parts) Save() { p.state.Journal.Append(&journal.Options{Text: p.config.String()}) }

// Restore implements state.Part.
func (p *parts) Restore(record journal.Record) error {
	r, ok := record.(*journal.Options)
	if !ok {
		return errors.ErrUnsupported
	}
	config, err := mountopts.ParseFor(p.config.Watch, r.Text)
	if err == nil {
		p.configure(config)
		p.segments.All = p.scansOwn()
	}
	return err
}

// Check implements state.Part.
func (p *parts) Check() error { return nil }

// resume carries on from the predecessor's state, which was restored whole from
// a journal of this format. It calls resumeEngine with the lock.
func (p *parts) resume(format int, resumeEngine func()) error {
	p.state.Lock()
	defer p.state.Unlock()
	// Nothing is appended to a journal of an older format, so that the
	// predecessor can still read it until it is replaced whole.
	outdated := format != journal.Version
	if !outdated {
		p.state.Journal.Resume()
	}
	resumeEngine()
	if format == 1 {
		p.segments.GuessOptIns()
	}
	if outdated {
		p.state.Rewrite()
	}
	p.holders.Resume()
	return p.segments.Announce()
}

// begin starts a new journal. If there was a predecessor, unreadable says why
// its state could not be restored.
func (p *parts) begin(unreadable error, resumeEngine func()) error {
	p.state.Lock()
	defer p.state.Unlock()
	resumeEngine()
	if err := p.segments.SpareExisting(); err != nil {
		return fmt.Errorf("list the SysV segments: %w", err)
	}
	if unreadable != nil {
		p.history.Warn(fmt.Sprintf("the saved state cannot be read (%v); every file and segment that exists now is kept, "+
			"pins on directories are lost, and so may be options that were changed by a remount", unreadable))
	}
	p.state.Rewrite()
	return p.segments.Announce()
}
