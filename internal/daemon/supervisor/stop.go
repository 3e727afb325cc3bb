package supervisor

import (
	"time"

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
	if isAlive := s.pause(w); !isAlive {
		s.detach()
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
		s.detach()
		w.quit(how, parting.Files)
		parting.Close()
	}()
}

func (s mounter) detach() {
	if err := mounts.Detach(s.hello.Dir, s.hello.Device); err != nil {
		s.log.Warn("cannot unmount", "dir", s.hello.Dir, "error", err)
	}
}

// pause waits until no set is half removed. What takes too long is left to the stand-in.
func (s mounter) pause(w *worker) (isAlive bool) {
	_ = w.socket.Send(link.KindPause, nil) // a dead worker shows in messages
	for timeout := time.After(5 * time.Second); ; {
		select {
		case m, ok := <-w.messages:
			if !ok || m.Kind == link.KindPause {
				return ok
			}
			s.receive(w, m)
		case <-timeout:
			return true
		}
	}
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
