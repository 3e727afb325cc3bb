//go:build released

package faults_test

import (
	"testing"

	. "shmgc/tests/harness"
)

func TestReleasedSweepTakesOnlyLoneFiles(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Sh("cd /dev/shm; mkdir set alone; touch old db db-wal set/a set/b alone/file")
		e.Mount("grace=never")
		e.Leak("new")
		e.Contains(e.Run(second.shmgc(), "sweep", "--older-than=0", "--delete"), "Removed 2 files", "made on the mount", "kept by the mount")
		e.Equal("left", e.Sh("cd /dev/shm; echo * */*"), "alone db db-wal new set set/a set/b\n")
	})
}

func TestSweepAsksToReloadAReleasedDaemon(t *testing.T) {
	sweep := []string{Shmgc, "sweep", "--older-than=0", "--delete"}
	t.Run("mount", func(t *testing.T) {
		eachRelease(t, func(t *testing.T, r release) {
			Isolated(t, func(e *Env) {
				upgrade := mountReleased(e, r, Quick)
				e.Fails(Command(0, sweep...), 1, "too old for this sweep; upgrade it with: shmgc reload")
				upgrade()
				e.Run(sweep...)
			})
		})
	})
	t.Run("watch", func(t *testing.T) {
		Isolated(t, func(e *Env) {
			e.Sh("touch /dev/shm/old")
			install(e, second.shmgc())
			e.Run("./installed", "watch")
			e.Fails(Command(0, sweep...), 1, "too old for this sweep; upgrade it with: shmgc reload")
			install(e, thisBuild)
			e.Run("./installed", "reload")
			e.Fails(Command(0, second.shmgc(), "sweep"), 1, "shmgc watch serves this tmpfs")
			e.Contains(e.Run(sweep...), "Removed 1 file")
		})
	})
}
