package store

import (
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Large is the size from which freeing a file's pages takes longer than
// handing the job to another thread.
const Large = 256 << 10

// Space is the room in the store.
type Space struct {
	Size, Free int64 // bytes; Free is MaxInt64 if there is no limit
	Inodes     int64 // free ones, likewise
}

// Space measures the store. It is safe for concurrent use.
func (s *Store) Space() Space {
	var st unix.Statfs_t
	_ = unix.Fstatfs(s.Root, &st) // cannot fail on an open tmpfs
	return SpaceOf(&st)
}

// SpaceOf returns the room in a tmpfs.
func SpaceOf(st *unix.Statfs_t) Space {
	space := Space{int64(st.Blocks) * st.Bsize, int64(st.Bavail) * st.Bsize, int64(st.Ffree)}
	if st.Blocks == 0 {
		space.Free = math.MaxInt64
	}
	if st.Files == 0 {
		space.Inodes = math.MaxInt64
	}
	return space
}

// Resize applies the size= and nr_inodes= among tmpfs options.
func (s *Store) Resize(options []string) error {
	fs, err := unix.Fspick(s.Root, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(fs)
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		if name != "size" && name != "nr_inodes" {
			continue
		}
		if err := unix.FsconfigSetString(fs, name, value); err != nil {
			return err
		}
	}
	return unix.FsconfigReconfigure(fs)
}

// Fits reports whether this much is free.
func (s Space) Fits(bytes, inodes int64) bool { return s.Free >= bytes && s.Inodes >= inodes }

// Roomy reports whether nobody will miss space that is freed a moment late.
func (s Space) Roomy() bool { return s.Free >= s.Size/2 && s.Inodes >= 1024 }

// closer closes descriptors in the background.
type closer struct {
	start   sync.Once
	jobs    chan func()
	pending atomic.Int32
}

// Later runs job in the background, after those given earlier, or at once if
// too many wait. Closing the last descriptor of a large file belongs here. It is
// safe for concurrent use.
func (s *Store) Later(job func()) {
	c := &s.closer
	c.start.Do(func() {
		c.jobs = make(chan func(), 64)
		go func() {
			for job := range c.jobs {
				job()
			}
		}()
	})
	c.pending.Add(1)
	counted := func() {
		job()
		c.pending.Add(-1)
	}
	select {
	case c.jobs <- counted:
	default:
		counted()
	}
}

// Free runs what may be the last close of a file: Later if it is large, else at once.
func (s *Store) Free(large bool, closeIt func()) {
	if large {
		s.Later(closeIt)
	} else {
		closeIt()
	}
}

// Freeing reports whether any job given to Later has not finished.
func (s *Store) Freeing() bool { return s.closer.pending.Load() > 0 }

// AwaitFreed waits for the jobs given to Later so far. It is safe for concurrent use.
func (s *Store) AwaitFreed() {
	if s.Freeing() {
		done := make(chan struct{})
		s.closer.jobs <- func() { close(done) }
		<-done
	}
}
