package files

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A survey looks at every process, to learn which directories and sockets are in
// use. That is slow. So it is made only when one of them is about to go, without
// the lock, and serves all that are due together.
//
// It is needed because a directory takes no lease, and a socket that is bound through a mount
// cannot be probed in the store. A directory that may soon go is not cached, so that no chdir
// slips past it.

const (
	// surveyLife is how long a survey counts as up to date.
	surveyLife = 100 * time.Millisecond
	// entryTime is how long a process may take to get into a directory that it has looked up.
	entryTime = 10 * time.Millisecond
	// A survey for the sake of what was in use last time waits so many times the
	// last one's cost, and a second at least.
	surveyRest = 200
)

type surveyor struct {
	usage          proc.Usage
	failed         bool
	started, ended time.Duration // of the last; 0 if there was none
	// cost is the processor time that the last one took. Waiting, for a processor
	// or for a stuck process, costs nothing.
	cost time.Duration

	planned time.Duration // when the next starts; 0 if none is planned
	// waiting are due to go once a survey has found them unused.
	waiting map[*Node]bool
	// entered says when a client was last on its way into a directory without holders.
	entered map[*Node]time.Duration
}

// Entering records that a client is about to open the directory n, or make it its working directory.
func (t *Table) Entering(n *Node) {
	if n.Flags&gc.Dataless != 0 && n.State() != gc.Held {
		t.surveyor.entered[n] = state.Now()
	}
}

// isSurveyed reports whether the last survey is recent enough to remove n by.
func (t *Table) isSurveyed(n *Node) bool {
	s := &t.surveyor
	entered, wasEntered := s.entered[n]
	return s.ended != 0 && state.Now()-s.ended < surveyLife && (!wasEntered || entered+entryTime < s.started)
}

// surveyedUse returns what the last survey said of n, which has this inode number and these paths.
func (t *Table) surveyedUse(n *Node, inode uint64, paths []string) gc.Use {
	s := &t.surveyor
	isMounted := slices.ContainsFunc(paths, func(path string) bool {
		return s.usage.Mounted[path] || s.usage.Mounted[t.config.Top+path]
	})
	socket, isKnownSocket := t.sockets[n]
	isUnknownSocket := n.Type == unix.S_IFSOCK && !isKnownSocket && t.config.Watch == nil
	switch {
	case s.waiting[n] || isUnknownSocket:
		return gc.Unconfirmed
	case s.failed || isMounted || s.usage.Inodes[inode] || isKnownSocket && s.usage.Sockets[socket]:
		t.planSurvey(s.ended + max(time.Second, surveyRest*s.cost))
		return gc.InUse
	}
	return gc.Unused
}

// awaitSurvey has n checked again, with its grace over, after a new survey.
func (t *Table) awaitSurvey(n *Node) {
	s := &t.surveyor
	s.waiting[n] = true
	t.planSurvey(max(state.Now()+entryTime, s.ended+4*(s.ended-s.started)))
}

func (t *Table) planSurvey(at time.Duration) {
	s := &t.surveyor
	if s.planned != 0 && s.planned <= at {
		return
	}
	s.planned = at
	time.AfterFunc(at-state.Now(), func() {
		t.config.State.Do(func() {
			if s.planned == at { // or else an earlier one has taken its place
				t.surveyForWaiting()
			}
		})
	})
}

func (t *Table) surveyForWaiting() {
	s := &t.surveyor
	due := slices.Collect(maps.Keys(s.waiting))
	t.Survey(holders.Background(t.config.State))
	s.planned = 0
	for _, n := range due {
		if s.waiting[n] {
			delete(s.waiting, n)
			t.config.Collector.CheckOverdue(&n.Object)
			t.config.State.Yield()
		}
	}
	for n := range s.waiting { // which came meanwhile
		t.awaitSurvey(n)
		break
	}
}

// Survey makes a survey now. It steps aside.
func (t *Table) Survey(r holders.Request) {
	s := &t.surveyor
	started, devices := state.Now(), []uint64{t.config.Store.Device, t.config.Device}
	spent := processorTime()
	var usage proc.Usage
	var err error
	if !r.Aside(func() { usage, err = proc.DirectoriesInUse(devices...) }) || started < s.started {
		return
	}
	s.usage, s.failed, s.started, s.ended = usage, err != nil, started, state.Now()
	s.cost = min(processorTime()-spent, s.ended-s.started)
	maps.DeleteFunc(s.entered, func(_ *Node, at time.Duration) bool { return at+entryTime < started })
}

// processorTime is how long all threads of this process have run.
func processorTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}

// SurveyFor makes a survey if a reclaim of any of these nodes needs one. It steps aside.
func (t *Table) SurveyFor(r holders.Request, nodes ...*Node) {
	nodes = slices.DeleteFunc(nodes, func(n *Node) bool { return n == nil || n.Flags&gc.Dataless == 0 })
	if len(nodes) > 0 {
		t.Survey(r)
	}
	for _, n := range nodes {
		delete(t.surveyor.waiting, n)
	}
}
