package watch

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fanotify"
)

// Reading an event costs less than raising it, and handling it may cost more. So
// each group is read ahead into a spool, lest a burst overflow the kernel's queue.
//
// The spools lie in a memory file that outlives the worker, so no event is lost
// between a read and the commit. A successor takes some in again, which does no harm.
// A spool is a native 64-bit word that says how many bytes of events are handled,
// then the events, and then zeros.
const (
	spoolSize, spoolHeader = 32 << 20, 8
	readSize               = 64 << 10
	// spoolsOffset leaves room for what releases without spools have there: the
	// number of a group, and from spoolHeader on its events in hand.
	spoolsOffset = 64 << 10
)

type spool struct {
	group   fanotify.Group
	handled *atomic.Uint64
	events  []byte
	end     int // of the events
	// resident is how much of events has pages. A read that a kill met in a page fault would lose its event.
	resident int
	snapshot int32 // the last number
}

func openSpool(file, index int, group fanotify.Group) (*spool, error) {
	mem, err := unix.Mmap(file, spoolsOffset+int64(index)*spoolSize, spoolSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	s := &spool{group: group, handled: (*atomic.Uint64)(unsafe.Pointer(&mem[0])), events: mem[spoolHeader:]}
	s.end = int(s.handled.Load())
	s.end += len(firstEvents(s.events[s.end:], spoolSize))
	s.resident = s.end
	s.advance(0) // the predecessor may have died just then
	return s, nil
}

// firstEvents returns so many events at most from the start of buf.
func firstEvents(buf []byte, most int) []byte {
	end := 0
	for ; most > 0 && end+4 <= len(buf); most-- {
		size := int(binary.NativeEndian.Uint32(buf[end:]))
		if size == 0 || end+size > len(buf) {
			break
		}
		end += size
	}
	return buf[:end]
}

// waiting returns the events that are not handled yet.
func (s *spool) waiting() []byte { return s.events[s.handled.Load():s.end] }

// fill reads what the kernel has queued, as far as there is room, and with numbers in snapshots.
func (s *spool) fill(numbers bool) {
	for s.end+readSize <= len(s.events) {
		if s.resident < s.end+readSize {
			clear(s.events[max(s.resident, s.end) : s.end+readSize])
			s.resident = s.end + readSize
		}
		var size int
		if room := s.events[s.end : s.end+readSize]; numbers {
			s.snapshot = s.snapshot%math.MaxInt32 + 1
			size = s.group.ReadSnapshot(room, s.snapshot)
		} else {
			size = s.group.Read(room)
		}
		s.end += size
		if size < readSize/2 {
			return
		}
	}
}

// advance records that so many more bytes are handled, and starts over after the last.
func (s *spool) advance(size int) {
	if int(s.handled.Add(uint64(size))) < s.end {
		return
	}
	const retained = 2*readSize - spoolHeader // which ends on a page
	clear(s.events[:min(s.end, retained)])
	if s.resident > retained {
		if unix.Madvise(s.events[retained:], unix.MADV_REMOVE) != nil {
			clear(s.events[:s.end])
		}
		s.resident = retained
	}
	s.handled.Store(0)
	s.end = 0
}
