package logs

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"shmgc/internal/base/place"
)

const (
	// The log takes burst events of a tmpfs at once, and perSecond after that.
	burst     = 100
	perSecond = 10
	// A tmpfs is quiet while it has used no more than this much of its burst.
	quietEvents = 10

	// The backlogs from which the events of a tmpfs are left out. So a slow reader
	// first costs the loud ones their lines, and last the daemon its warnings.
	loudBacklog  = queueSize / 2
	quietBacklog = queueSize * 7 / 8

	// maxAccounts is how many tmpfs are told apart at a time. Any others share one limit.
	maxAccounts = 1024
	sumEvery    = time.Second
)

// subject is the file that a line is about.
type subject struct {
	place place.Place
	bytes int64
}

type subjectKey struct{}

// About returns the context for a line about a file that takes so many bytes of
// memory. The line gets the fields of its place, and counts against that tmpfs's limit.
func About(p place.Place, bytes int64) context.Context {
	return context.WithValue(context.Background(), subjectKey{}, subject{p, bytes})
}

// limited is a handler that follows About.
type limited struct {
	slog.Handler
	limits *limits
}

func (l limited) Handle(ctx context.Context, r slog.Record) error {
	if about, ok := ctx.Value(subjectKey{}).(subject); ok {
		if !l.limits.admit(about) {
			return nil
		}
		r = r.Clone()
		r.AddAttrs(Place(about.place))
	}
	return l.Handler.Handle(ctx, r)
}

func (l limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limited{l.Handler.WithAttrs(attrs), l.limits}
}

func (l limited) WithGroup(name string) slog.Handler {
	return limited{l.Handler.WithGroup(name), l.limits}
}

// limits has an account for each tmpfs that has had events lately.
type limits struct {
	notes *slog.Logger
	queue *queue

	mu sync.Mutex
	// INVARIANT: a call of sumUp is planned unless accounts is empty.
	accounts map[string]*account // by place.Place.Tmpfs
}

type account struct {
	limiter *rate.Limiter
	// Of the events that were left out since the last note.
	place        place.Place
	count, bytes int64
}

func newLimits(notes *slog.Logger, q *queue) *limits {
	return &limits{notes: notes, queue: q, accounts: map[string]*account{}}
}

// admit reports whether an event is to be logged, and otherwise counts it.
func (l *limits) admit(event subject) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.accounts) >= maxAccounts && l.accounts[event.place.Tmpfs] == nil {
		event.place = place.Place{}
	}
	a := l.account(event.place.Tmpfs)
	room := loudBacklog
	if a.limiter.Tokens() > burst-quietEvents {
		room = quietBacklog
	}
	if a.limiter.Allow() && l.queue.backlog() < room {
		return true
	}
	if a.count > 0 && a.place.Workload.Container != event.place.Workload.Container {
		event.place.Workload.Container = "" // several of one pod
	}
	a.place = event.place
	a.count++
	a.bytes += event.bytes
	return false
}

func (l *limits) account(tmpfs string) *account {
	if len(l.accounts) == 0 {
		time.AfterFunc(sumEvery, l.sumUp)
	}
	if l.accounts[tmpfs] == nil {
		l.accounts[tmpfs] = &account{limiter: rate.NewLimiter(perSecond, burst)}
	}
	return l.accounts[tmpfs]
}

// sumUp logs what was left out, as far as there is room, and closes the accounts that are as new.
func (l *limits) sumUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tmpfs, a := range l.accounts {
		if a.count > 0 && l.queue.backlog() < loudBacklog {
			l.notes.Info("events left out of the log; shmgc events has them", "count", a.count, "bytes", a.bytes, Place(a.place))
			a.count, a.bytes = 0, 0
		}
		if a.count == 0 && a.limiter.Tokens() >= burst {
			delete(l.accounts, tmpfs)
		}
	}
	if len(l.accounts) > 0 {
		time.AfterFunc(sumEvery, l.sumUp)
	}
}
