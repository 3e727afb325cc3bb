package sysv

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control/report"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
)

// Receive acts on a message from the shim in the caller.
func (t *Tracker) Receive(from holders.Request, text string) error {
	tid, uid := from.Thread().ID, from.Thread().UID
	m, err := decode(text)
	if err != nil {
		return err
	}
	if m.op == msgFailed {
		t.drop(t.intents[tid])
		return nil
	}
	t.Holders.Refresh(from)
	caller := t.Holders.Identify(from)
	if len(t.bySerial)+len(t.namespaces) > t.pruneAt {
		t.prune()
	}
	r := request{Tracker: t, message: m, tid: tid, uid: uid, caller: caller}
	handle := r.use
	if m.op == msgIntend {
		handle = r.intend
	}
	entered := false
	ns, err := t.namespaceOf(tid)
	if err != nil && tid != 0 && proc.IsExiting(tid) { // a socket does not hold its caller up, as a mount does
		return err
	} else if err == nil {
		err = t.within(ns, func() error {
			entered = true
			return handle(ns)
		})
	}
	if !entered {
		r.keepAllItMayMean(ns)
	}
	return err
}

// request is a message, handled from within the caller's namespace.
type request struct {
	*Tracker
	message
	tid    int
	uid    uint32
	caller *holders.Holder // nil if unidentified
}

// intend comes before shmget. A segment that has the key is reclaimed or held
// now, so that the call neither trips over it nor loses it. One that the call
// makes is covered by the intent from its first instant.
func (r request) intend(ns *namespace) error {
	r.drop(r.intents[r.tid])
	const exclusive = unix.IPC_CREAT | unix.IPC_EXCL
	existing := -1
	if r.key != unix.IPC_PRIVATE {
		if id, err := unix.SysvShmGet(int(int32(r.key)), 0, 0); err == nil {
			existing = id
		}
	}
	if info, err := Stat(existing); existing >= 0 && err == nil {
		if r.flags&exclusive != exclusive && r.size <= info.Segsz {
			_ = r.hold(ns, info) // if it may not, its shmget or shmat will fail too
		} else if s := r.known(ns, info); s != nil && r.flags&exclusive == exclusive {
			r.Collector.Reclaim(&s.Object, proc.Thread{ID: r.tid, UID: r.uid})
		}
	}
	if r.caller == nil || r.key != unix.IPC_PRIVATE && r.flags&unix.IPC_CREAT == 0 {
		return nil
	}
	s := &segment{ns: ns, payer: r.uid, tid: r.tid, info: Info{ID: existing}}
	s.info.Perm.Key, s.info.Perm.Cuid = int32(r.key), r.uid
	// The kernel stamps segments from a clock that may lag by a tick.
	s.info.Segsz, s.info.Cpid, s.info.Ctime = r.size, int32(r.caller.PID), time.Now().Add(-50*time.Millisecond).Unix()
	err := r.add(s, 0, r.caller)
	if err == nil {
		r.Collector.Hold(&s.Object, r.caller, gc.Opener)
	}
	return err
}

// use comes after shmget and before shmat.
func (r request) use(ns *namespace) error {
	info, err := Stat(r.id)
	if err != nil {
		return err
	}
	if intent := r.intents[r.tid]; r.op == msgResult && intent != nil {
		defer r.drop(intent)
		if intent.ns == ns && intent.made(info) {
			return r.claim(intent, info)
		}
	}
	return r.hold(ns, info)
}

// hold makes the caller a holder. That can only ever keep a segment, but even
// so it is not for a user whom the segment's mode shuts out.
func (r request) hold(ns *namespace, info Info) error {
	if r.shutOutOf(info) {
		return unix.EACCES
	}
	s, err := r.record(ns, info, r.uid)
	if err == nil {
		r.Collector.Hold(&s.Object, r.caller, gc.Opener)
	}
	return err
}

func (r request) shutOutOf(info Info) bool {
	return !report.Viewer(r.uid).Admin() && !info.ownedBy(r.uid) && info.Perm.Mode&0o066 == 0
}

// keepAllItMayMean is for a caller whose namespace could not be entered, or is
// nil because the caller cannot be seen. It may be using a segment all the same.
func (r request) keepAllItMayMean(ns *namespace) {
	for _, s := range r.bySerial {
		meant := s.info.ID == r.id
		if r.op == msgIntend {
			meant = r.key != unix.IPC_PRIVATE && s.info.Key() == r.key
		}
		if meant && s.tid == 0 && (ns == nil || s.ns == ns) && !r.shutOutOf(s.info) {
			r.Collector.Mark(&s.Object, gc.Unidentified)
		}
	}
}

// made reports whether the kernel says that the intent's shmget made this segment.
func (s *segment) made(info Info) bool {
	want := s.info
	return info.ID != want.ID && info.Cpid == want.Cpid && info.ownedBy(want.Perm.Cuid) &&
		info.Perm.Key == want.Perm.Key && info.Segsz == want.Segsz && info.Ctime >= want.Ctime
}

// claim opts a segment in, for the intent that made it.
func (t *Tracker) claim(intent *segment, info Info) error {
	s, err := t.record(intent.ns, info, intent.payer)
	if err == nil {
		t.Collector.CopyHolders(&s.Object, &intent.Object)
		t.Collector.Unmark(&s.Object, gc.Unclaimed)
	}
	if err == nil && t.OptsIn {
		t.Collector.Mark(&s.Object, gc.OptedIn)
	}
	return err
}

// claimForDead finds what a process made if it was killed between shmget and
// the report of it.
func (t *Tracker) claimForDead(dead *holders.Holder) {
	for _, intent := range t.intents {
		if int(intent.info.Cpid) != dead.PID {
			continue
		}
		err := t.within(intent.ns, func() error {
			all, err := All()
			for _, info := range all {
				if intent.made(info) {
					err = errors.Join(err, t.claim(intent, info))
				}
			}
			return err
		})
		if err != nil && !errors.Is(err, errNoNamespace) {
			t.Log.Warn("a segment of a killed process may be left", "pid", dead.PID, "error", err)
		}
		t.drop(intent)
	}
}
