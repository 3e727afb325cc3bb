package worker

import (
	"fmt"

	"shmgc/internal/base/text"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/mounts"
)

// maxOldPrograms bounds the warnings that users can add to the status.
const maxOldPrograms = 8

// oldGlibc is fs.Config.OldGlibc. A sandbox has only its one job to think of, and
// makes way. Any other mount can only say what happens.
func (w *mountWorker) oldGlibc(r *fusedev.Request, version string) (madeWay bool) {
	name := "a program"
	if caller := w.holders.Caller(r.Thread()); caller != nil {
		name = text.Valid(caller.Comm)
	}
	if w.hello.Ephemeral {
		return w.makeWay(r, fmt.Sprintf("%s has glibc %s, which cannot use a FUSE mount", name, version))
	}
	if len(w.history.Warnings()) < maxOldPrograms {
		w.history.Warn(fmt.Sprintf("%s has glibc %s, whose shm_open and sem_open cannot use this mount: they fail with EACCES, "+
			"or for root put their files on another tmpfs. Unmount and use shmgc watch, or start it under shmgc run", name, version))
	}
	return false
}

// makeWay uncovers the sandbox's tmpfs, and goes on serving only what is open.
// The job's later holders go unseen, so nothing more is removed.
func (w *mountWorker) makeWay(r *fusedev.Request, reason string) bool {
	config := w.config
	config.DryRun = true
	w.configure(config)
	return r.Aside(func() {
		_ = w.socket.Send(link.KindMadeWay, []byte(reason)) // only for a message
		_ = mounts.Detach(w.hello.Dir, w.hello.Device)      // another request may have done it
	})
}
