// Package presence lets any process find out which daemons serve a tmpfs, or
// track segments in an IPC namespace, from whatever namespaces it is in.
//
// A daemon announces itself by read locks, and /proc/locks shows those to
// everybody. A mount puts them on the root directory of its store, where they are
// in nobody's way, since a directory cannot be locked for writing. A watcher puts
// them on a memory file. Either descriptor is shared with the supervisor, so the
// locks last through a handover and end with the daemon. A lock counts only if its
// holder may make that announcement: see trust.go.
package presence

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Each lock covers one byte, with gaps that keep the kernel from merging locks.
// Other releases read these offsets, so they never change.
const (
	// serving says that the locked file is on a tmpfs that a mount serves.
	// At serving + 2*N, segments are tracked in the namespace with the inode number N.
	serving = 0x73686d67 << 32
	// At watching + 2*F, the tmpfs is watched whose id from statfs has F as its lower bits.
	watching       = serving + 1<<40
	filesystemBits = 56
)

// Announcer is a descriptor to put a daemon's locks on.
type Announcer int

func (a Announcer) set(kind int16, start, length int64) error {
	return unix.FcntlFlock(uintptr(a), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

func (a Announcer) lock(offset int64) error {
	if err := a.set(unix.F_RDLCK, offset, 1); err != nil {
		return fmt.Errorf("announce the daemon with a lock: %w", err)
	}
	return nil
}

// unlock cannot fail but for want of memory, and what is left only makes others careful.
func (a Announcer) unlock(from, to int64) { _ = a.set(unix.F_UNLCK, from, to-from) }

func ofNamespace(inode uint64) int64 { return serving + 2*int64(inode) }

func ofFilesystem(id uint64) int64 { return watching + 2*int64(id%(1<<filesystemBits)) }

// Serve says that a mount serves the tmpfs that the descriptor is on.
func (a Announcer) Serve() error { return a.lock(serving) }

// Watch says that the tmpfs with this id is watched.
func (a Announcer) Watch(filesystem uint64) error { return a.lock(ofFilesystem(filesystem)) }

// Unwatch undoes Watch.
func (a Announcer) Unwatch(filesystem uint64) {
	a.unlock(ofFilesystem(filesystem), ofFilesystem(filesystem)+1)
}

// Track says that segments are tracked in a namespace.
func (a Announcer) Track(namespace uint64) error { return a.lock(ofNamespace(namespace)) }

// Untrack undoes Track.
func (a Announcer) Untrack(namespace uint64) {
	a.unlock(ofNamespace(namespace), ofNamespace(namespace)+1)
}

// TrackOnly says that segments are tracked in exactly these namespaces.
func (a Announcer) TrackOnly(namespaces []uint64) error {
	next := int64(serving + 1)
	for _, namespace := range slices.Sorted(slices.Values(namespaces)) {
		a.unlock(next, ofNamespace(namespace))
		if err := a.Track(namespace); err != nil {
			return err
		}
		next = ofNamespace(namespace) + 1
	}
	a.unlock(next, watching)
	return nil
}

// File is what a daemon has its locks on. For a mount, Device is that of its store.
type File struct{ Device, Inode uint64 }

// Daemon is the offsets of one daemon's locks.
type Daemon map[int64]bool

// IsMount reports whether the daemon serves a mount, and is not a watcher.
func (d Daemon) IsMount() bool { return d[serving] }

// Tracks reports whether the daemon tracks segments in a namespace.
func (d Daemon) Tracks(namespace uint64) bool { return d[ofNamespace(namespace)] }

// Daemons are some daemons of this machine.
type Daemons map[File]Daemon

// lock is one announcement.
type lock struct {
	file   File
	offset int64
}

// Find returns all daemons of this machine.
func Find() (Daemons, error) {
	locks, err := countLocks()
	if err != nil {
		return nil, fmt.Errorf("look for shmgc daemons: %w", err)
	}
	found := Daemons{}
	for _, l := range believable(locks) {
		if found[l.file] == nil {
			found[l.file] = Daemon{}
		}
		found[l.file][l.offset] = true
	}
	return found, nil
}

// countLocks returns how many hold each lock. A listing may skip or repeat a line
// while locks come and go, so a third is read if the first two differ.
func countLocks() (map[lock]int, error) {
	var listings []map[lock]int
	for len(listings) < 2 || len(listings) == 2 && !maps.Equal(listings[0], listings[1]) {
		table, err := os.ReadFile("/proc/locks")
		if err != nil {
			return nil, err
		}
		listings = append(listings, parseLocks(string(table)))
	}
	return middleCounts(listings), nil
}

// middleCounts returns each lock that is in any listing, with the median of its counts or else 1.
func middleCounts(listings []map[lock]int) map[lock]int {
	locks := map[lock]int{}
	for _, listing := range listings {
		maps.Copy(locks, listing)
	}
	for l := range locks {
		var counts []int
		for _, listing := range listings {
			counts = append(counts, listing[l])
		}
		slices.Sort(counts)
		locks[l] = max(counts[len(counts)/2], 1)
	}
	return locks
}

// parseLocks counts lines like "1: OFDLCK ADVISORY READ -1 00:1a:1 START END".
func parseLocks(table string) map[lock]int {
	locks := map[lock]int{}
	for line := range strings.Lines(table) {
		var number, pid, start, end int64
		var major, minor uint32
		var inode uint64
		if !strings.Contains(line, "OFDLCK") {
			continue
		}
		_, err := fmt.Sscanf(line, "%d: OFDLCK ADVISORY READ %d %x:%x:%d %d %d", &number, &pid, &major, &minor, &inode, &start, &end)
		if err == nil && start >= serving && start == end {
			locks[lock{File{unix.Mkdev(major, minor), inode}, start}]++
		}
	}
	return locks
}

// Except returns the daemons other than the one that has this Announcer.
func (all Daemons) Except(a Announcer) Daemons {
	var st unix.Stat_t
	_ = unix.Fstat(int(a), &st) // cannot fail on an open file
	others := maps.Clone(all)
	delete(others, File{st.Dev, st.Ino})
	return others
}

// Errors of CheckUnserved.
var (
	ErrMounted = errors.New("a shmgc mount serves this tmpfs, in this or another mount namespace")
	ErrWatched = errors.New("shmgc watch serves this tmpfs")
)

// CheckUnserved fails if any of the daemons serves the tmpfs with this device and id.
func (all Daemons) CheckUnserved(device, filesystem uint64) error {
	for file, d := range all {
		if d.IsMount() && file.Device == device {
			return ErrMounted
		}
	}
	if all.Watch(filesystem) {
		return ErrWatched
	}
	return nil
}

// Watch reports whether any of the daemons watches the tmpfs with this id.
func (all Daemons) Watch(filesystem uint64) bool {
	for _, d := range all {
		if d[ofFilesystem(filesystem)] {
			return true
		}
	}
	return false
}
