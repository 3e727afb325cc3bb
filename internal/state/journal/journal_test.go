package journal

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestShortLivedWorkersStillRewrite(t *testing.T) {
	var files [2]int
	for i := range files {
		fd, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(fd)
		files[i] = fd
	}
	for worker := range 1000 {
		a, _ := unix.Dup(files[0])
		b, _ := unix.Dup(files[1])
		j, err := Open([2]int{a, b})
		if err != nil {
			t.Fatal(err)
		}
		switch saved, err := j.Saved(); {
		case worker == 0:
			j.Rewrite(func() {})
		case err != nil || len(saved) > minSize:
			t.Fatalf("worker %d finds %d bytes (%v)", worker, len(saved), err)
		default:
			j.Resume()
		}
		for range 100 {
			if j.Append(&Issued{1}); j.Commit() {
				j.Rewrite(func() {})
			}
		}
		j.Close()
	}
}

func TestOperationThatDoesNotFitIsNotCommittedInPart(t *testing.T) {
	var files [2]int
	for i := range files {
		fd, err := unix.MemfdCreate("journal", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		if err != nil {
			t.Fatal(err)
		}
		files[i] = fd
	}
	j, err := Open(files)
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	j.Rewrite(func() {})
	before, _ := j.Saved()
	if _, err := unix.FcntlInt(uintptr(j.current.fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW); err != nil {
		t.Fatal(err)
	}
	overfill := func() {
		for range minSize {
			j.Append(&Issued{1})
		}
	}
	if !panics(overfill) || !panics(func() { j.Commit() }) {
		t.Error("the worker goes on")
	}
	if after, err := j.Saved(); len(after) != len(before) {
		t.Errorf("%d bytes are saved, and %d were before (%v)", len(after), len(before), err)
	}
}

func panics(fn func()) (did bool) {
	defer func() { did = recover() != nil }()
	fn()
	return false
}
