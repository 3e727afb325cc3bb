package watch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"shmgc/internal/base/place"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/runtimes"
	"shmgc/internal/state"
)

// The record of each container that comes to a site is read in the background, since
// its runtime may be slow or gone. Until that is done, nothing on the site is removed.

// tenant is who has a site. It is saved as JSON.
type tenant struct {
	// IsMissing says that no container has been heard on it yet: see early.go.
	IsMissing bool           `json:"missing,omitempty"`
	Workload  place.Workload `json:"workload,omitzero"`
	// Names has those of the containers whose records were read, by id.
	Names   map[string]string `json:"names,omitempty"`
	Awaited []*awaited        `json:"awaited,omitempty"`
	// Pod is where a runtime tells of all containers of the site, also of those that have ended.
	Pod *runtimes.Container `json:"pod,omitempty"`
	// WasUsed says that some process has opened or made a file on it: see isVacant.
	WasUsed bool `json:"used,omitempty"`
	// Stranger is when a process that was gone before it could be looked at first used the site, or 0.
	Stranger time.Duration `json:"stranger,omitempty"`
}

// awaited is a container whose record is being read.
type awaited struct {
	runtimes.Container
	// IsNeeded says that its wish cannot be had from its processes. Otherwise one try is enough.
	IsNeeded bool `json:"needed,omitempty"`

	since   time.Duration
	failure error // of the last try
}

const (
	// maxNames bounds the names of a site, on which a container may restart for months.
	maxNames = 64
	// A try to read a record takes at most answerTime. The pauses between two double.
	firstRetry, lastRetry, answerTime = 10 * time.Millisecond, 2 * time.Second, 10 * time.Second
	// atOnce is how many records are read at a time, not counting those that have taken briefly.
	atOnce, briefly = 4, 500 * time.Millisecond
)

// consult has the record of a process's container read, unless it has been. It returns the id, or "".
func (s *site) consult(pid int) string {
	c, ok, err := runtimes.Find(pid)
	for tries := 0; proc.Vanished(err) && proc.Alive(pid) && tries < 3; tries++ { // an ancestor has ended meanwhile
		c, ok, err = runtimes.Find(pid)
	}
	if errors.Is(err, proc.ErrStuck) || err != nil && c.InPod && proc.Alive(pid) {
		s.excludeAsUnreadable(err)
	}
	if !ok {
		return ""
	}
	if _, isRead := s.tenant.Names[c.ID]; !isRead && s.awaiting(c.ID) == nil {
		a := &awaited{Container: c, IsNeeded: c.Socket != "" || c.InPod && s.tenant.Workload.Pod == ""}
		s.tenant.Awaited = append(s.tenant.Awaited, a)
		s.changed()
		s.await(a)
	}
	return c.ID
}

// consultEldest is consult for the eldest of a view, which names the site if it has no runtime.
func (s *site) consultEldest(v *view) {
	if v.consulted == v.eldest {
		return
	}
	v.consulted, v.container = v.eldest, s.consult(v.eldest)
	if v.container != "" || s.tenant.Workload != (place.Workload{}) {
		return
	}
	if s.tenant.Workload = runtimes.UnitOf(v.eldest); s.tenant.Workload != (place.Workload{}) {
		s.changed()
	}
	if strings.Contains(s.cgroup, "kubepods") && runtimes.IDIn(s.cgroup) != "" && len(s.tenant.Names)+len(s.tenant.Awaited) == 0 {
		s.engine.config.History.Warn("a pod's runtime is not known, so the annotation " + runtimes.Annotation + " is not read; use " + runtimes.Variable)
	}
}

func (s *site) awaiting(id string) *awaited {
	if i := slices.IndexFunc(s.tenant.Awaited, func(a *awaited) bool { return a.ID == id }); i >= 0 {
		return s.tenant.Awaited[i]
	}
	return nil
}

// relyOnRecord reports whether the record of a container has been read, or else will be waited for.
func (s *site) relyOnRecord(id string) bool {
	a := s.awaiting(id)
	if a != nil && !a.IsNeeded {
		a.IsNeeded = true
		s.save()
	}
	_, isRead := s.tenant.Names[id]
	return isRead || a != nil
}

// await starts to read a record, and goes on trying for as long as that is of use.
func (s *site) await(a *awaited) {
	a.since = state.Now()
	go func() {
		for pause, isDone := firstRetry, false; !isDone; pause = min(2*pause, lastRetry) {
			record, err := s.engine.readRecord(a.Container)
			hasEnded := err != nil && a.HasEnded()
			s.engine.config.State.Do(func() { isDone = s.isEnded() || s.takeAnswer(a, record, err, hasEnded) })
			time.Sleep(pause)
		}
	}()
}

// readRecord is called without the lock.
func (e *Engine) readRecord(c runtimes.Container) (runtimes.Record, error) {
	e.readers <- struct{}{}
	makeRoom := sync.OnceFunc(func() { <-e.readers })
	defer makeRoom()
	defer time.AfterFunc(briefly, makeRoom).Stop()
	ctx, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	return c.Read(ctx)
}

// takeAnswer takes in one try to read a record, and reports whether it was the last.
func (s *site) takeAnswer(a *awaited, record runtimes.Record, err error, hasEnded bool) bool {
	a.failure = err
	switch {
	case err == nil:
		s.takeRecord(a.Container, record)
	case !a.IsNeeded:
	case hasEnded:
		s.excludeAsUnreadable(err)
	default:
		return false
	}
	s.tenant.Awaited = slices.DeleteFunc(s.tenant.Awaited, func(other *awaited) bool { return other == a })
	s.changed()
	return true
}

func (s *site) takeRecord(c runtimes.Container, record runtimes.Record) {
	t := &s.tenant
	if t.Workload == (place.Workload{}) && record.Workload != t.Workload {
		t.Workload = record.Workload
		s.log().Info("its runtime has named it")
	}
	if t.Names == nil || len(t.Names) > maxNames {
		t.Names = map[string]string{}
	}
	t.Names[c.ID] = ""
	isTenants := record.Workload == t.Workload // and not a visitor's
	if isTenants {
		maps.Copy(t.Names, record.Names)
		t.Pod = record.Pod
	}
	isBinding := isTenants && s.isMaster(c.Monitor)
	for _, wish := range record.Wishes {
		s.grant(wish, isBinding)
	}
}

// letRecordsIn steps aside for the records that were asked for just now. A program that has just
// been restarted may want its name back, and a runtime that is well answers in milliseconds.
func (s *site) letRecordsIn() {
	isFresh := func(a *awaited) bool { return state.Now()-a.since < briefly }
	for (slices.ContainsFunc(s.tenant.Awaited, isFresh) || s.reread != 0 && state.Now()-s.reread < briefly) && !s.isEnded() {
		holders.Background(s.engine.config.State).Aside(func() { time.Sleep(time.Millisecond) })
	}
}
