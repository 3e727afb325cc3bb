// Package holders knows who lives, who died and how. One Table serves a daemon.
//
// A holder is a process or a cgroup that may keep files and segments alive. Only
// the kernel's word makes one dead: a process's pidfd, or a cgroup's events
// file. A holder that cannot be watched counts as alive.
//
// A request names a thread, and a thread's pidfd fires on exec. So a holder is a pidfd of the
// whole process. The cache from thread to process is checked on use, and decides nothing
// alone.
//
// The proc connector announces an exit after the pidfd has fired. The process counts as alive
// until then, for a second at most, and a reclaim waits for it.
//
// Everything here runs with the lock of package state held, unless it says otherwise.
package holders

import (
	"iter"
	"time"

	"shmgc/internal/linux/proc"
)

// Holder is a process or a cgroup. It goes on describing it after its death.
type Holder struct {
	PID    int // 0 for a cgroup
	UID    uint32
	Comm   string
	Cgroup string

	key     uint64 // the same for every worker: see processKey and cgroupBit
	ended   uint32 // wait status + 1; 0 if it lives or the kernel did not tell
	savedIn uint64 // the epoch of the journal that has its description
	life    *life  // nil once it is dead

	starter *Holder // may be dead, and then leads on to its own
	origin  origin
	// execedBy is when it was first seen to have exec'd, or 0.
	execedBy time.Duration
}

// life is what matters of a holder only while it lives.
type life struct {
	fd    int    // a pidfd or cgroup.events; -1 if it is not watched
	payer uint32 // whose share of descriptors fd is from
	// recorded says that some record refers to it, so how it ends is of interest.
	recorded bool
	// announced is what ended will be: a wait status + 1, or 0.
	announced uint32
	// superseded says that the feed has told of a later process with its pid.
	superseded bool

	starterSavedIn uint64 // the epoch of the journal that has its starter
	traceOnResume  bool

	descent *descent // nil until it unlinks another's file

	stat   proc.Stat
	family []*Holder // the process that it was forked from, and so on upward
	cgroup *Holder
	// resolved says that family and cgroup are all who hold along with it.
	resolved bool
}

const (
	pidBits   = 22
	cgroupBit = 1 << 63
)

// processKey names a process for good, since it includes the start time.
func processKey(p proc.Process) uint64 { return p.Start<<pidBits | uint64(p.PID) }

func (h *Holder) start() uint64 { return h.key >> pidBits }

// StartedBefore reports whether h is a process that is older than so many clock ticks after boot.
func (h *Holder) StartedBefore(ticks uint64) bool {
	return h != nil && !h.IsCgroup() && h.start() < ticks
}

// Alive reports whether h has not been seen to die.
func (h *Holder) Alive() bool { return h != nil && h.life != nil }

// IsCgroup reports whether h is a cgroup, and not a process.
func (h *Holder) IsCgroup() bool { return h.PID == 0 }

// Company yields those who hold whatever h opens: its cgroup and its family, as
// far as the mount's holders= option counts them. Some may be dead by now.
func (h *Holder) Company() iter.Seq[*Holder] {
	return func(yield func(*Holder) bool) {
		if !h.Alive() || h.life.cgroup != nil && !yield(h.life.cgroup) {
			return
		}
		for _, forker := range h.life.family {
			if !yield(forker) {
				return
			}
		}
	}
}

// Resolved reports whether nobody is missing from Company. It is false for nil,
// which stands for a caller that could not be identified.
func (h *Holder) Resolved() bool { return h != nil && (h.life == nil || h.life.resolved) }

func (h *Holder) watched() bool { return h.Alive() && h.life.fd >= 0 }

func (h *Holder) rename(comm string) {
	if h.Comm != comm {
		h.Comm = comm
		h.savedIn = 0
	}
}
