// Package presence lets any process find out which daemons serve a tmpfs, or
// track segments in an IPC namespace, from whatever namespaces it is in.
//
// A daemon announces itself by read locks on the root directory of its store,
// and /proc/locks shows those to everybody. The locks belong to a descriptor that
// the supervisor shares, so they last through a handover and end with the mount.
// They are in nobody's way, since a directory cannot be locked for writing.
package presence

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Each lock covers one byte. The one at serving says that the tmpfs is served,
// and that at serving + 2*N that segments are tracked in the namespace with the
// inode number N. The gaps keep the kernel from merging locks. Other releases
// read this, so it never changes.
const serving = 0x73686d67 << 32

// Announcer is a descriptor of the root of a daemon's store.
type Announcer int

func (a Announcer) set(kind int16, start, length int64) error {
	return unix.FcntlFlock(uintptr(a), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: start, Len: length})
}

func offsetOf(namespace uint64) int64 { return serving + 2*int64(namespace) }

// Announce says that the store is served, and that segments are tracked in
// exactly these namespaces.
func (a Announcer) Announce(namespaces []uint64) error {
	if err := a.set(unix.F_RDLCK, serving, 1); err != nil {
		return fmt.Errorf("announce the mount with a lock on the tmpfs: %w", err)
	}
	next := int64(serving + 1)
	for _, namespace := range slices.Sorted(slices.Values(namespaces)) {
		_ = a.set(unix.F_UNLCK, next, offsetOf(namespace)-next) // what is left only makes a sweep ask
		if err := a.Track(namespace); err != nil {
			return err
		}
		next = offsetOf(namespace) + 1
	}
	return a.set(unix.F_UNLCK, next, 0)
}

// Track says that segments are tracked in a namespace.
func (a Announcer) Track(namespace uint64) error { return a.set(unix.F_RDLCK, offsetOf(namespace), 1) }

// Untrack undoes Track.
func (a Announcer) Untrack(namespace uint64) {
	_ = a.set(unix.F_UNLCK, offsetOf(namespace), 1) // what is left only makes a sweep ask
}

// Daemons has, by the device number of each store that is served, the namespaces
// in which its daemon tracks segments.
type Daemons map[uint64][]uint64

// Find returns the daemons of this machine.
func Find() (Daemons, error) {
	found := Daemons{}
	for range 2 { // a listing may skip a line while locks come and go
		table, err := os.ReadFile("/proc/locks")
		if err != nil {
			return nil, fmt.Errorf("look for shmgc daemons: %w", err)
		}
		found.add(string(table))
	}
	return found, nil
}

// add reads lines like "1: OFDLCK ADVISORY READ -1 00:1a:1 START END".
func (d Daemons) add(table string) {
	for line := range strings.Lines(table) {
		var number, pid, inode, start, end int64
		var major, minor uint32
		_, err := fmt.Sscanf(line, "%d: OFDLCK ADVISORY READ %d %x:%x:%d %d %d", &number, &pid, &major, &minor, &inode, &start, &end)
		if err == nil && start >= serving && start == end {
			store := unix.Mkdev(major, minor)
			d[store] = append(d[store], uint64(start-serving)/2)
		}
	}
}
