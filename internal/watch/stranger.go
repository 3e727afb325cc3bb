package watch

import (
	"time"

	"shmgc/internal/files"
	"shmgc/internal/holders"
	"shmgc/internal/runtimes"
	"shmgc/internal/state"
)

// An init container can stage a file and end before the watcher gets to look. Its process is then
// a stranger, like any short command. So a file that a stranger may have used goes only once the
// pod's record has been read again, which tells of the containers that have ended too.

func (s *site) noteStranger() {
	t := &s.tenant
	s.lastStranger = state.Now()
	if t.Stranger == 0 && (t.Pod != nil || t.IsMissing || len(t.Awaited) > 0) {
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

// readPodAgain is called without the lock, and goes on until it has the record.
func (s *site) readPodAgain() {
	lock := s.engine.config.State
	lock.Lock()
	defer lock.Unlock()
	for pause := time.Duration(0); s.reread != 0 && s.tenant.Pod != nil && !s.isEnded(); pause = lastRetry {
		pod := *s.tenant.Pod
		var record runtimes.Record
		var err error
		holders.Background(lock).Aside(func() {
			time.Sleep(pause)
			record, err = s.engine.readRecord(pod)
		})
		if s.rereadFailure = err; err == nil && !s.isEnded() {
			s.takeRecordAgain(pod, record)
		}
	}
	s.reread, s.rereadFailure = 0, nil
}

func (s *site) takeRecordAgain(pod runtimes.Container, record runtimes.Record) {
	s.takeRecord(pod, record)
	s.tenant.Stranger = 0
	if s.lastStranger >= s.reread {
		s.tenant.Stranger = s.reread
	}
	s.reread = 0
	s.changed()
}
