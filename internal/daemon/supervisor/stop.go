package supervisor

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
)

// stop first takes the mount away, which shows the covered
// tmpfs again. Its worker leaves a stand-in for those who still have it.
func (s mounter) stop(w *worker) {
	if s.hello.Lingering {
		w.quit(link.QuitForGood, nil)
		return
	}
	go func() {
		if !s.Passthrough && s.hello.Covered {
			s.flush()
		}
		how, parting := link.QuitForGood, link.Handover{}
		if !s.hello.Ephemeral {
			how, parting.Files = link.QuitAndLinger, s.prepareToLinger()
		}
		if err := mounts.Detach(s.hello.Dir, s.hello.Device); err != nil {
			s.log.Warn("cannot unmount", "dir", s.hello.Dir, "error", err)
		}
		w.quit(how, parting.Files)
		parting.Close()
	}()
}

// prepareToLinger returns what a stand-in needs from before the unmount, as far as it can be had.
func (s mounter) prepareToLinger() map[int]int {
	files := map[int]int{}
	if spare, err := mounts.Clone(s.hello.Dir, s.hello.Device); err == nil {
		files[link.FDMount] = spare
	}
	if !s.hello.Covered {
		return files
	}
	opens, err := fanotify.NewGroup()
	if err != nil {
		return files
	}
	if opens.WatchOpens(s.files[link.FDStore]) == nil {
		files[link.FDOpens] = int(opens)
	} else {
		unix.Close(int(opens))
	}
	return files
}
