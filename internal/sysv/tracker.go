// Package sysv puts System V shared memory under the collector's rule. Segments
// stay the kernel's: the holders are the processes that called shmget or shmat,
// shm_nattch is the kernel's confirmation, and removal is IPC_RMID.
//
// The shim's messages only say where to look. Every fact that decides anything
// comes from the kernel, in the caller's own IPC namespace.
//
// All methods of Tracker run with the lock of package state held unless they say otherwise.
package sysv

import (
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/collector"
	"shmgc/internal/control/presence"
	"shmgc/internal/holders"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// MaxSegments bounds the tracked segments. Past a user's share of it, their
// segments are left alone.
const MaxSegments = 1 << 18

// Config is what a Tracker is made of.
type Config struct {
	State     *state.State
	Holders   *holders.Table
	Collector *collector.Collector
	Log       *slog.Logger
	Announcer presence.Announcer
	// All has the daemon's own namespace scanned, for sysv=all.
	All bool
	// OptsIn has what the shim reports go under every policy. A watcher leaves that
	// off, since shmgc run preloads the shim unasked.
	OptsIn bool
	// Yields has nothing removed in a namespace where another daemon tracks segments.
	Yields bool
}

// Tracker implements collector.Source for segments.
type Tracker struct {
	Config
	own        *namespace
	ownFD      int
	nsfs       uint64     // the device that all namespaces are on
	entered    *namespace // by the thread that has the lock, or nil
	namespaces map[uint64]*namespace
	// INVARIANT: each segment is under its ID, and is either in intents under its
	// thread, or in its namespace's segments under the kernel's id.
	bySerial    map[uint64]*segment
	intents     map[int]*segment
	quota       *quota.Quota
	serial      uint64
	pruneAt     int
	containers  map[uint64]*container // by namespace
	scanAllSoon bool
	announced   bool // the journal has been restored, and Announce called
}

// segment is a tracked segment, or an intent: the record of a shmget that is
// under way, held by its caller, which stands in for the segment that it may make.
// Its ID is a serial number, since the kernel uses its own ids again.
type segment struct {
	collector.Object
	ns    *namespace
	payer uint32
	tid   int // of an intent; otherwise 0
	// info is the segment as last seen. For an intent it is what the segment
	// would be like, with ID the one that had its key already, or -1.
	info Info
	// adopted is the last attacher that sysv=all has made a holder.
	adopted int32
	// retimed says that its time has moved, or may have under an earlier worker.
	retimed bool
}

// New returns a Tracker without segments, and adds it to the state and the collector.
func New(config Config) (*Tracker, error) {
	t := &Tracker{
		Config: config, namespaces: map[uint64]*namespace{}, bySerial: map[uint64]*segment{},
		intents: map[int]*segment{}, quota: quota.New(MaxSegments),
	}
	var st unix.Stat_t
	var err error
	t.ownFD, err = unix.Open("/proc/self/ns/ipc", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Fstat(t.ownFD, &st)
	}
	if err != nil {
		return nil, fmt.Errorf("open the IPC namespace: %w", err)
	}
	t.own, t.nsfs = t.namespace(st.Ino), st.Dev
	t.State.Add(t)
	t.Collector.SetSource(collector.Segments, t)
	t.Holders.BeforeDeath(t.claimForDead)
	return t, nil
}

// Close frees a Tracker that is not used any more.
func (t *Tracker) Close() { unix.Close(t.ownFD) }

// Announce lets others know of the namespaces that this daemon has segments in.
func (t *Tracker) Announce() error {
	var inodes []uint64
	for inode, ns := range t.namespaces {
		if len(ns.segments) > 0 {
			inodes = append(inodes, inode)
		}
	}
	t.announced = true
	return t.Announcer.TrackOnly(inodes)
}

// add starts to track s on its payer's behalf.
func (t *Tracker) add(s *segment, flags gc.Flags, maker *holders.Holder) error {
	if !t.quota.Take(s.payer) {
		return unix.ENOSPC
	}
	if s.tid == 0 && len(s.ns.segments) == 0 {
		if err := t.Announcer.Track(s.ns.inode); err != nil {
			t.Log.Warn("a sweep may not learn that this daemon tracks segments", "error", err)
		}
	}
	t.serial++
	s.ID = t.serial
	t.insert(s)
	t.save(s)
	t.Collector.Track(&s.Object, flags, maker)
	if c := t.containers[s.ns.inode]; c != nil {
		t.Collector.Govern(&s.Object, c.Policy)
	}
	return nil
}

func (t *Tracker) insert(s *segment) {
	s.Source = collector.Segments
	t.bySerial[s.ID] = s
	t.namespaces[s.ns.inode] = s.ns
	if s.tid != 0 {
		t.intents[s.tid] = s
		s.ns.intents++
	} else {
		s.ns.segments[s.info.ID] = s
	}
}

func (t *Tracker) drop(s *segment) {
	if s == nil || t.bySerial[s.ID] != s {
		return
	}
	t.Collector.Drop(&s.Object)
	delete(t.bySerial, s.ID)
	if s.tid != 0 {
		delete(t.intents, s.tid)
		s.ns.intents--
	} else {
		delete(s.ns.segments, s.info.ID)
	}
	if s.tid == 0 && len(s.ns.segments) == 0 && t.announced {
		t.Announcer.Untrack(s.ns.inode)
	}
	t.quota.Give(s.payer, 1)
	t.State.Journal.Append(&journal.SegmentGone{Serial: s.ID})
}

// known returns the record of a segment, or nil. It drops that of an earlier
// segment with the same id.
func (t *Tracker) known(ns *namespace, info Info) *segment {
	s := ns.segments[info.ID]
	if s == nil || !s.info.Same(info) {
		t.drop(s)
		return nil
	}
	if s.info.Ctime != info.Ctime {
		s.info.Ctime, s.info.Perm, s.retimed = info.Ctime, info.Perm, true
		t.save(s)
		t.Collector.Changed(&s.Object) // somebody has used it, so its grace starts anew
	}
	return s
}

// record is known, but makes the record of a segment that has none. That
// segment is kept until somebody claims it.
func (t *Tracker) record(ns *namespace, info Info, payer uint32) (*segment, error) {
	if s := t.known(ns, info); s != nil {
		return s, nil
	}
	s := &segment{ns: ns, info: info, payer: payer}
	return s, t.add(s, gc.Unclaimed, nil)
}

// dropUnreachable forgets the namespaces that locate did not find. Their
// segments went with them, or can never be removed from here.
func (t *Tracker) dropUnreachable() {
	for _, ns := range t.namespaces {
		if ns != t.own && ns.path == "" {
			for _, s := range ns.segments {
				t.drop(s)
			}
		}
	}
}

// prune forgets the segments that their programs have removed, which nothing
// announces. It runs whenever the records have doubled.
func (t *Tracker) prune() {
	for _, ns := range t.namespaces {
		if len(ns.segments) == 0 {
			continue
		}
		err := t.within(ns, func() error {
			for id, s := range ns.segments {
				if info, err := Stat(id); err == nil {
					t.known(ns, info)
				} else if errors.Is(err, unix.EIDRM) {
					t.drop(s)
				}
			}
			return nil
		})
		if errors.Is(err, errNoNamespace) {
			t.dropUnreachable()
		}
	}
	for _, ns := range t.namespaces {
		if ns != t.own && len(ns.segments) == 0 && ns.intents == 0 {
			delete(t.namespaces, ns.inode)
		}
	}
	t.pruneAt = 2*(len(t.bySerial)+len(t.namespaces)) + 64
}
