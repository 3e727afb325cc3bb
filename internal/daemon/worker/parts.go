package worker

import (
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sys/unix"

	"shmgc/fs"
	"shmgc/gc"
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

// spareFDs are left out of the users' shares, for the daemon's own work.
const spareFDs = 1536

// parts are all that a worker knows, and a state.Part for the options.
type parts struct {
	config    mountopts.Config // in force
	state     *state.State
	holders   *holders.Table
	history   *history.History
	collector *collector.Collector
	files     fs.Filesystem
	segments  *sysv.Tracker
}

// assemble makes the parts, with nothing tracked. It completes filesystem with them.
func assemble(config mountopts.Config, j *journal.Journal, log *slog.Logger, filesystem fs.Config) (p *parts, err error) {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail
	fds := int(min(limit.Cur, 1<<30))
	descriptors := quota.New(max(fds-spareFDs, fds/2))

	p = &parts{state: state.New(j)}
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

	filesystem.State, filesystem.Holders, filesystem.History = p.state, p.holders, p.history
	filesystem.Collector, filesystem.Descriptors = p.collector, descriptors
	p.files = fs.New(filesystem)
	p.segments, err = sysv.New(sysv.Config{
		State: p.state, Holders: p.holders, Collector: p.collector, Log: log, All: config.SysV == "all",
		Announcer: presence.Announcer(filesystem.Store.Root),
	})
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
	p.collector.SetPolicy(gc.Policy{
		Grace: config.Grace, Keep: config.Keep, KeepKeys: config.KeepKeys,
		KeepPlain: config.KeepPlain, DefaultKeep: config.DefaultKeep, DryRun: config.DryRun,
		CrashedOnly: config.Collect == "crashed",
	})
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
	config, err := mountopts.Parse(r.Text)
	if err == nil {
		p.configure(config)
	}
	return err
}

// Check implements state.Part.
func (p *parts) Check() error { return nil }

// resume carries on from the predecessor's state, which was restored whole.
func (p *parts) resume(inherited fs.Inherited) error {
	p.state.Lock()
	defer p.state.Unlock()
	// Nothing is appended to a journal of an older format, so that the
	// predecessor can still read it until it is replaced whole.
	outdated := inherited.Format != journal.Version
	if !outdated {
		p.state.Journal.Resume()
	}
	p.files.Resume(inherited)
	if inherited.Format == 1 {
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
func (p *parts) begin(inherited fs.Inherited, unreadable error) error {
	p.state.Lock()
	defer p.state.Unlock()
	p.files.Resume(inherited)
	if err := p.segments.SpareExisting(); err != nil {
		return fmt.Errorf("list the SysV segments: %w", err)
	}
	if inherited.StateLost {
		p.history.Warn(fmt.Sprintf("the saved state cannot be read (%v); every file and segment that exists now is kept, "+
			"pins on directories are lost, and so may be options that were changed by a remount", unreadable))
	}
	p.state.Rewrite()
	return p.segments.Announce()
}
