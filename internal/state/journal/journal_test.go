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
