package shim

import (
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// State says how far a call has got.
type State uint32

// The states of a slot. The process moves it on, and the watcher frees it after the last.
const (
	free  State = iota
	taken       // it is being filled
	Begun       // the call may or may not have been made
	Done
	Failed // or it was about another filesystem
)

// Deed says what a call does.
type Deed uint8

// The deeds.
const (
	Opens Deed = iota + 1
	Sizes      // an empty file
)

// How says how a file is opened.
type How uint16

// The bits of How.
const (
	Reads How = 1 << iota
	Writes
	Creates
	Excludes
	NoFollow
	ByShmOpen
	BySemOpen
)

// Report is a slot of a ring.
type Report struct {
	State State
	How   How
	Wild  uint8 // 1 + where in the name libc fills in XXXXXX, or 0
	Deed  Deed
	Time  uint64 // of the monotonic clock, before the call
	Name  uint64 // the FNV-1a hash of the last part of the path
	Inode uint64 // for Opens, only once it is Done
}

// IsStale reports whether the call was begun over a second ago. Its thread may have been cancelled in it.
func (r *Report) IsStale() bool {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail
	return uint64(now.Nano())-r.Time > uint64(time.Second)
}

// MayOpen reports whether the call may have opened a file under this name.
func (r *Report) MayOpen(name []byte) bool {
	if at := int(r.Wild) - 1; at >= 0 && at+len(wildcard) <= len(name) {
		name = append([]byte(nil), name...)
		copy(name[at:], wildcard)
	}
	hash := fnv.New64a()
	hash.Write(name)
	return r.Deed == Opens && (hash.Sum64() == r.Name || r.How&(BySemOpen|Creates) == BySemOpen|Creates && isUnfinishedSemaphore(string(name)))
}

const wildcard = "XXXXXX"

// isUnfinishedSemaphore reports whether glibc or musl may make a semaphore under this name, before it links it.
// An old glibc leaves the prefix out.
func isUnfinishedSemaphore(name string) bool {
	return len(strings.TrimPrefix(name, "sem.")) == len(wildcard) || strings.HasPrefix(name, "tmp-")
}

const slots = 4096

// layout is the memory of a ring.
type layout struct {
	taken        atomic.Uint32 // how many slots the process has ever tried
	changes      atomic.Uint32 // counts the slots that it has made Begun, Done or Failed
	id           uint64        // tells this ring from the last worker's
	device       uint64        // of the tmpfs
	greetsAlways uint64        // 1 has the process say hello before each open
	_            [4]uint64     // the process's own
	slots        [slots]Report
}

// Ring is the watcher's side of one process's reports.
type Ring struct {
	FD     int // a memory file, which nobody can shrink
	memory []byte
	read   uint32 // changes, as of the last Read
}

// NewRing returns an empty ring for the tmpfs on device. With greetsAlways its process says hello before each open.
func NewRing(device uint64, greetsAlways bool) (*Ring, error) {
	const size = unsafe.Sizeof(layout{})
	fd, err := unix.MemfdCreate("shmgc-ring", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	r := &Ring{FD: fd}
	err = unix.Ftruncate(fd, int64(size))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		r.memory, err = unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	r.layout().id, r.layout().device = rand.Uint64(), device
	if greetsAlways {
		r.layout().greetsAlways = 1
	}
	return r, nil
}

func (r *Ring) layout() *layout { return (*layout)(unsafe.Pointer(&r.memory[0])) }

// Read calls visit with each report and the number of its slot, unless nothing has
// changed. One that is Begun comes again, and the others are taken out.
func (r *Ring) Read(visit func(slot int, report Report)) {
	l := r.layout()
	changes := l.changes.Load()
	if changes == r.read {
		return
	}
	r.read = changes
	for i := range int(min(l.taken.Load(), slots)) {
		shared := (*uint32)(&l.slots[i].State)
		state := State(atomic.LoadUint32(shared))
		if state < Begun {
			continue
		}
		report := l.slots[i]
		report.State = min(state, Failed)
		if state != Begun {
			atomic.StoreUint32(shared, uint32(free))
		} else if report.Deed == Opens {
			report.Inode = 0 // which the process may be writing just now
		}
		visit(i, report)
	}
}

// Close frees the watcher's side.
func (r *Ring) Close() {
	_ = unix.Munmap(r.memory) // it is mapped
	unix.Close(r.FD)
}
