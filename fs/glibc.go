package fs

import (
	"path"
	"slices"

	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/libc"
	"shmgc/internal/linux/proc"
)

// Before 2.34, glibc asks statfs whether /dev/shm is a tmpfs, and if not has
// shm_open and sem_open use another directory. That question is how such a
// program can be recognised.

// callSite is a thread and the address from which it calls, which an exec changes.
type callSite struct {
	thread  int
	address uint64
}

// meetOldGlibc reports the caller of a statfs if it has an old glibc, once. It
// returns true if the mount has made way for it.
func (f *filesystem) meetOldGlibc(r *fusedev.Request) (madeWay bool) {
	call, ok := f.call(r, func(c proc.Call) bool { return c.Op == proc.OpStatfs })
	site := callSite{r.Thread().ID, call.From}
	if !ok || f.OldGlibc == nil || slices.Contains(f.statfsCallers[:], site) {
		return false
	}
	copy(f.statfsCallers[1:], f.statfsCallers[:])
	f.statfsCallers[0] = site
	var version string
	r.Aside(func() {
		if path.Clean(call.WithPaths().Path) == "/dev/shm" {
			version = libc.TooOldIn(site.thread)
		}
	})
	return version != "" && f.OldGlibc(r, version)
}
