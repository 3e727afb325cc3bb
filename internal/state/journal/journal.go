// Package journal keeps the worker's state where its successor can read it.
//
// The state is a log of records in a memory file that the supervisor holds
// open. Appending is a memory copy and committing is one store, so a worker
// killed at any instant leaves whole operations only. There are two files: when
// the log has grown, the state is written afresh into the other one.
//
// A file starts with two native 64-bit words, the epoch and the committed
// length. The file with the higher epoch counts; epoch 0 is an unfinished one.
package journal

import (
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	headerSize = 16
	minSize    = 256 << 10
)

// Journal appends records. It is not safe for concurrent use.
type Journal struct {
	files   [2]file
	current *file
	epoch   uint64
	end     int // of the records appended, header included
	limit   int // the end at which a Rewrite is due
	writer  codec
	muted   bool
	failure error // why a record is missing
}

type file struct {
	fd  int
	mem []byte
}

func (f *file) epoch() *atomic.Uint64  { return (*atomic.Uint64)(unsafe.Pointer(&f.mem[0])) }
func (f *file) length() *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&f.mem[8])) }

func (f *file) resize(size int) (err error) {
	if err := unix.Ftruncate(f.fd, int64(size)); err != nil {
		return err
	}
	switch {
	case size == 0:
		_ = unix.Munmap(f.mem) // fails if it is empty
		f.mem = nil
	case f.mem == nil:
		f.mem, err = unix.Mmap(f.fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	default:
		f.mem, err = unix.Mremap(f.mem, size, unix.MREMAP_MAYMOVE)
	}
	return err
}

// Open returns the journal in the two memory files. It drops what is appended
// until Resume or Rewrite, so that replaying a record does not record it again.
func Open(fds [2]int) (*Journal, error) {
	j := &Journal{muted: true}
	j.current = &j.files[0]
	for i, fd := range fds {
		f := &j.files[i]
		f.fd = fd
		var st unix.Stat_t
		err := unix.Fstat(fd, &st)
		if err == nil {
			err = f.resize(max(int(st.Size), minSize))
		}
		if err != nil {
			return nil, fmt.Errorf("map the saved state: %w", err)
		}
		if epoch := f.epoch().Load(); epoch > j.epoch {
			j.current, j.epoch = f, epoch
		}
	}
	return j, nil
}

// Close lets go of the files.
func (j *Journal) Close() {
	for _, f := range j.files {
		_ = unix.Munmap(f.mem) // fails if it is empty
		unix.Close(f.fd)
	}
}

// Saved returns the committed records, valid until anything is appended.
func (j *Journal) Saved() ([]byte, error) {
	n := j.current.length().Load()
	if j.epoch == 0 || n == 0 || n > uint64(len(j.current.mem)-headerSize) {
		return nil, errors.New("its header is missing or damaged")
	}
	return j.current.mem[headerSize : headerSize+n], nil
}

// Resume continues the saved log, which must have replayed without error.
func (j *Journal) Resume() {
	j.muted = false
	j.end = headerSize + int(j.current.length().Load())
	// A power of two stays put, so workers that each live briefly still reach it.
	j.limit = max(minSize, 1<<bits.Len(uint(j.end)))
}

// Epoch changes with each Rewrite, after which earlier records cannot be referred to.
func (j *Journal) Epoch() uint64 { return j.epoch }

func (j *Journal) write(record []byte) {
	if need := j.end + len(record); need > len(j.current.mem) {
		// A worker that cannot record a holder must not go on. Its successor
		// resumes from the last commit.
		if err := j.current.resize(max(minSize, 2*need)); err != nil {
			j.failure = fmt.Errorf("grow the saved state: %w", err)
			panic(j.failure)
		}
	}
	j.end += copy(j.current.mem[j.end:], record)
}

// Commit makes the records appended so far count, all or none, and reports
// whether the log has grown enough for a Rewrite.
func (j *Journal) Commit() (due bool) {
	if j.failure != nil {
		panic(j.failure) // a deferred unlock must neither commit half an operation nor let others in
	}
	if j.muted {
		return false
	}
	j.current.length().Store(uint64(j.end - headerSize))
	return j.end > j.limit
}

// Rewrite replaces the log with the records that save appends.
func (j *Journal) Rewrite(save func()) {
	old, next := j.current, &j.files[0]
	if next == old {
		next = &j.files[1]
	}
	if err := next.resize(0); err != nil {
		panic(fmt.Errorf("clear the saved state: %w", err))
	}
	j.current, j.end, j.muted = next, headerSize, false
	j.epoch = max(j.epoch+1, 1)
	j.Append(&format{Version})
	save()
	j.limit = max(minSize, 2*j.end)
	j.Commit()
	next.epoch().Store(j.epoch)
	_ = old.resize(0) // only frees memory; the next Rewrite tries again
}
