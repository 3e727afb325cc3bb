package fusedev

import (
	"encoding/binary"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// The slot file is shared with every later worker, so its layout never changes.
// Each slot starts with a count of the workers that died over its request; the
// request follows at requestOffset, and its length field is zero if there is
// none. Slot 0 holds the kernel's INIT for good, and at aclsOffset a 1 if the
// answer to that asked for ACLs.
const (
	maxWrite      = 128 << 10
	slotSize      = maxWrite + 64<<10
	deathsOffset  = 0
	aclsOffset    = 1
	requestOffset = 8
	bufferSize    = maxWrite + 4096
	warmSlots     = 4
)

type slot struct {
	mem   []byte
	reply []byte // nil while the slot is cold
}

func (s *slot) buffer() []byte { return s.mem[requestOffset:][:bufferSize] }

// request returns the unanswered request in s, if any.
func (s *slot) request() []byte {
	return s.buffer()[:min(binary.NativeEndian.Uint32(s.buffer()), bufferSize)]
}

func (s *slot) clear() { clear(s.mem[:requestOffset+4]) }

// slots hands out the slots of the file.
type slots struct {
	fd int

	mu    sync.Mutex
	count int
	free  []*slot
}

// existing maps the slots that earlier workers made, and at least slot 0.
func (p *slots) existing() (all []*slot, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(p.fd, &st); err != nil {
		return nil, err
	}
	for range max(st.Size/slotSize, 1) {
		s, err := p.grow()
		if err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

func (p *slots) grow() (*slot, error) {
	offset := int64(p.count) * slotSize
	// Unlike ftruncate, this never shrinks the file.
	if err := unix.Fallocate(p.fd, 0, offset+slotSize-1, 1); err != nil {
		return nil, fmt.Errorf("grow the request buffers: %w", err)
	}
	mem, err := unix.Mmap(p.fd, offset, slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map a request buffer: %w", err)
	}
	p.count++
	return &slot{mem: mem}, nil
}

func (p *slots) get() (s *slot, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		s, p.free = p.free[last], p.free[:last]
	} else if s, err = p.grow(); err != nil {
		return nil, err
	}
	s.warm()
	return s, nil
}

// warm makes the pages present. If the kernel had to fault one in while the
// worker is being killed, it would fail the request with EIO.
func (s *slot) warm() {
	if s.reply == nil {
		_ = unix.Madvise(s.mem[:requestOffset+bufferSize], unix.MADV_POPULATE_WRITE) // Linux 5.14
		s.reply = make([]byte, bufferSize)
	}
}

func (p *slots) put(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, s)
	if i := len(p.free) - 1 - warmSlots; i >= 0 && p.free[i].reply != nil {
		p.free[i].reply = nil
		_ = unix.Madvise(p.free[i].mem, unix.MADV_REMOVE) // only frees memory
	}
}
