package supervisor

import (
	"time"

	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
)

// makeWay shows the store at the directory as a plain tmpfs. Those who have the
// mount go on being served as after a stop, whenever there is a worker.
func (s mounter) makeWay(cause string) {
	if s.hello.Lingering {
		s.log.Error("programs that still have the mount wait until a worker serves again", "cause", cause)
		return
	}
	s.rescue()
	s.hello.Lingering, s.hello.Absence = true, &link.Absence{Since: time.Now()}
	if !s.hello.Ephemeral { // a sandbox is freed with its job anyway
		if spare, err := mounts.Clone(s.hello.Dir, s.hello.Device); err == nil {
			s.spareMount, s.comesBack = spare, true
		}
	}
	err := mounts.Detach(s.hello.Dir, s.hello.Device)
	if err == nil && !s.hello.Covered {
		err = store.Mount{Tree: s.files[link.FDTree]}.Attach(s.hello.Dir)
		s.hello.Covered = err == nil
	}
	if err != nil {
		s.log.Error("the directory cannot be made a plain tmpfs", "dir", s.hello.Dir, "cause", cause, "error", err)
		return
	}
	s.log.Error("it is a plain tmpfs, with its files, until a worker serves again", "dir", s.hello.Dir, "cause", cause)
}

// comeBack mounts again, unless the directory shows something else by now.
func (s mounter) comeBack() bool {
	if !s.comesBack {
		return false
	}
	s.comesBack = false
	defer s.closeSpareMount()
	place, err := mounts.At(s.hello.Dir)
	if err != nil || !s.belongsAt(place) {
		s.log.Warn("not mounting again: the directory is no longer that tmpfs", "dir", s.hello.Dir)
		return false
	}
	if err := s.reattach(place); err != nil {
		s.log.Error("cannot mount again", "dir", s.hello.Dir, "error", err)
		return false
	}
	s.hello.Lingering = false
	s.log.Info("mounted again", "dir", s.hello.Dir)
	return true
}

// rescue gives one more worker the chance to write back what only the cached
// path's pages hold. The plain tmpfs would not show it.
func (s mounter) rescue() {
	if s.Passthrough || !s.worker.reaped {
		return
	}
	s.log.Warn("writing back mapped pages before making way")
	if s.start() != nil {
		return
	}
	w := s.worker
	go func() {
		s.flush()
		w.quit(link.QuitForGood, nil)
	}()
	s.attend(w)
	s.await(w)
}
