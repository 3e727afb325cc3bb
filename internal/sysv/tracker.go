// Package sysv puts System V shared memory under the collector's rule. Segments
// stay the kernel's: the holders are the processes that called shmget or shmat,
// shm_nattch is the kernel's confirmation, and removal is IPC_RMID.
//
// The shim's messages only say where to look. Every fact that decides anything
// comes from the kernel, in the caller's own IPC namespace.
//
// All methods of Tracker run under the collector's lock unless they say otherwise.
package sysv

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
)

// MaxSegments bounds the tracked segments. Past a user's share of it, their
// segments are left alone.
const MaxSegments = 1 << 18

// Tracker implements collector.Source for segments.
type Tracker struct {
	c          *collector.Collector
	own        *namespace
	ownFD      int
	namespaces map[uint64]*namespace
	bySerial   map[uint64]*segment
	intents    map[uint32]*segment // by thread
	quota      *quota.Quota
	serial     uint64
	pruneAt    int
}

// segment is a tracked segment, or an intent: the record of a shmget that is
// under way, held by its caller, which stands in for the segment that it may make.
type segment struct {
	collector.Item
	t      *Tracker
	serial uint64
	ns     *namespace
	payer  uint32
	tid    uint32 // of an intent; otherwise 0
	// info is the segment as last seen. For an intent it is what the segment
	// would be like, with ID the one that had its key already, or -1.
	info Info
	// adopted is the last attacher that sysv=all has made a holder.
	adopted int32
}

// New returns a Tracker without segments.
func New(c *collector.Collector) (*Tracker, error) {
	t := &Tracker{
		c: c, namespaces: map[uint64]*namespace{}, bySerial: map[uint64]*segment{},
		intents: map[uint32]*segment{}, quota: quota.New(MaxSegments),
	}
	var st unix.Stat_t
	var err error
	if t.ownFD, err = unix.Open("/proc/self/ns/ipc", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		err = unix.Fstat(t.ownFD, &st)
	}
	if err != nil {
		return nil, fmt.Errorf("open the IPC namespace: %w", err)
	}
	t.own = t.namespace(st.Ino)
	return t, nil
}

// Close frees a Tracker that is not used any more.
func (t *Tracker) Close() { unix.Close(t.ownFD) }

func (s *segment) Ref() (source, key uint64) { return collector.SourceSegments, s.serial }

// add starts to track s on its payer's behalf.
func (t *Tracker) add(s *segment, flags gc.Flags, maker *collector.Holder) error {
	if !t.quota.Take(s.payer) {
		return unix.ENOSPC
	}
	t.serial++
	s.serial = t.serial
	t.insert(s)
	s.save()
	t.c.Track(s, flags, maker)
	return nil
}

func (t *Tracker) insert(s *segment) {
	s.t, t.bySerial[s.serial], t.namespaces[s.ns.inode] = t, s, s.ns
	if s.tid != 0 {
		t.intents[s.tid] = s
		s.ns.intents++
	} else {
		s.ns.segments[s.info.ID] = s
	}
}

func (t *Tracker) drop(s *segment) {
	if s == nil || t.bySerial[s.serial] != s {
		return
	}
	t.c.Drop(s)
	delete(t.bySerial, s.serial)
	if s.tid != 0 {
		delete(t.intents, s.tid)
		s.ns.intents--
	} else {
		delete(s.ns.segments, s.info.ID)
	}
	t.quota.Give(s.payer, 1)
	s.saveGone()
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
		s.info.Ctime, s.info.Perm = info.Ctime, info.Perm
		s.save()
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

// Examine implements collector.Thing. This is the only place where the daemon
// removes a segment.
func (s *segment) Examine(judge func(collector.Sighting) bool) (removed bool) {
	if s.tid != 0 { // an intent whose holder was never recorded
		s.t.drop(s)
		return false
	}
	err := s.t.within(s.ns, func() error {
		info, err := Stat(s.info.ID)
		if err != nil || s.t.known(s.ns, info) != s {
			return err
		}
		seen := s.sighting(info)
		// An attach between two checks starts the grace anew.
		touched := s.State() == gc.Orphan && (info.Lpid != s.info.Lpid || info.Atime != s.info.Atime)
		unseen := s.t.watchesAll(s.ns) && info.Lpid != s.adopted && info.Lpid != 0 && proc.Alive(int(info.Lpid))
		if s.info, seen.Use = info, gc.Unused; info.Nattch > 0 || touched || unseen {
			seen.Use = gc.InUse
		}
		if judge(seen) {
			err = Remove(info.ID)
			removed = err == nil
		}
		return err
	})
	if errors.Is(err, errNoNamespace) {
		s.t.dropUnreachable()
	}
	if removed || errors.Is(err, unix.EIDRM) {
		s.t.drop(s)
	}
	return removed
}

func (s *segment) sighting(info Info) collector.Sighting {
	return collector.Sighting{
		Facts: gc.Facts{Key: info.Key()}, Kind: control.KindSysV, Name: info.Name(),
		Size: int64(info.Segsz), Allocated: int64(info.Segsz), Owner: info.Perm.Uid,
	}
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
