// Package statetest gives unit tests a state whose journal is in memory.
package statetest

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// New returns a State without parts. When the test ends, its invariants are checked.
func New(t testing.TB) *state.State {
	var fds [2]int
	for i := range fds {
		fd, err := unix.MemfdCreate("state", unix.MFD_CLOEXEC)
		if err != nil {
			t.Fatal(err)
		}
		fds[i] = fd
	}
	j, err := journal.Open(fds)
	if err != nil {
		t.Fatal(err)
	}
	s := state.New(j)
	t.Cleanup(func() {
		s.Lock()
		defer s.Unlock()
		if err := s.Check(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Saved commits, and returns what a successor of s would read.
func Saved(t testing.TB, s *state.State) []byte {
	s.Journal.Commit()
	saved, err := s.Journal.Saved()
	if err != nil {
		t.Fatal(err)
	}
	return slices.Clone(saved)
}
