package watch

import (
	"time"

	"shmgc/internal/files"
	"shmgc/internal/state"
)

// An init container can stage a file and end before the watcher gets to look. Its process is then
// a stranger, like any short command. So a file that a stranger may have used goes only once the
// pod's record has been read again, which tells of the containers that have ended too.

func (s *site) noteStranger() {
	t := &s.tenant
	s.lastStranger = state.Now()
	if t.Stranger == 0 && (t.Pod != nil || t.IsMissing) {
		t.Stranger = s.lastStranger
		s.save()
	}
}

// waitsForRecord reports whether n is such a file, and then has the record read.
func (s *site) waitsForRecord(n *files.Node) bool {
	t := &s.tenant
	if t.Pod == nil || t.Stranger == 0 || t.Stranger > n.Used {
		return false
	}
	if s.reread == 0 {
		s.reread = state.Now()
		go s.readPodAgain()
	}
	return true
}

// readPodAgain is called without the lock.
func (s *site) readPodAgain() {
	lock := s.engine.config.State
	lock.Lock()
	pod, began := *s.tenant.Pod, s.reread
	lock.Unlock()
	record, err := s.engine.readRecord(pod)
	if err != nil {
		time.Sleep(lastRetry)
	}
	lock.Lock()
	defer lock.Unlock()
	s.reread = 0
	if err != nil || s.isEnded() {
		return
	}
	s.takeRecord(pod, record)
	s.tenant.Stranger = 0
	if s.lastStranger >= began {
		s.tenant.Stranger = began
	}
	s.changed()
}
