package holders

import (
	"cmp"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/quota"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
	"shmgc/internal/state/journal"
)

// Config is what a Table is made of.
type Config struct {
	State *state.State
	// Mode is the holders= option: "opener", "family" or "cgroup".
	Mode string
	// Descriptors pays for each holder's watch.
	Descriptors *quota.Quota
	// Warn reports a lasting problem.
	Warn func(text string)
}

// Table has everybody who has made a request and still lives.
type Table struct {
	Config

	// INVARIANT: byKey has exactly the holders that are alive, each under its key.
	byKey map[uint64]*Holder
	// INVARIANT: each holder in byPID is watched, and is under its pid.
	byPID map[int]*Holder
	// INVARIANT: each holder in cgroups is a living cgroup, and is under its path.
	cgroups map[string]*Holder
	// INVARIANT: each holder in dying counts as alive, is not watched, and is under its pid.
	dying   map[int]dying
	threads threadCache
	// oldestHeir is the lowest key that a starter can have.
	oldestHeir uint64

	epoll       int             // has the descriptor of each watched holder
	connector   *proc.Connector // nil where it is not needed, or not to be had
	pidfdTells  bool            // how a process ended, even after it was reaped
	ready       [64]unix.EpollEvent
	beforeDeath []func(*Holder)
	afterDeath  []func(*Holder)

	// Only a daemon that hears of processes late recalls the dead.
	recalls  bool
	departed Recent[Sighting]
	feed     feed

	hierarchy        proc.Hierarchy     // every one, once it is needed
	hierarchyExpires time.Duration      // from then on, it is read again if it does not show a cgroup
	described        map[uint64]*Holder // by the journal, while it is restored
	recovering       chan struct{}      // not nil while restored holders are being looked up
}

// New returns an empty Table, and adds it to the state.
func New(config Config) (*Table, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("prepare to hear of deaths: %w", err)
	}
	t := &Table{
		Config: config, epoll: epoll, byKey: map[uint64]*Holder{}, byPID: map[int]*Holder{},
		cgroups: map[string]*Holder{}, dying: map[int]dying{}, described: map[uint64]*Holder{},
	}
	config.State.Add(t)
	return t, nil
}

// Close frees a Table that was never started.
func (t *Table) Close() {
	unix.Close(t.epoll)
	if t.connector != nil {
		t.connector.Close()
	}
}

// Len returns how many holders are alive.
func (t *Table) Len() int { return len(t.byKey) }

// BeforeDeath has fn called with each holder that is found dead, while it still
// counts as alive. It is not called for the deaths in a restored journal.
func (t *Table) BeforeDeath(fn func(*Holder)) { t.beforeDeath = append(t.beforeDeath, fn) }

// AfterDeath has fn called with each holder that has died.
func (t *Table) AfterDeath(fn func(*Holder)) { t.afterDeath = append(t.afterDeath, fn) }

// Start has deaths taken in as they happen. It is called without the lock.
//
// A death stays queued in the kernel until somebody who has the lock takes it
// in. So whoever calls Reap knows of every death so far.
func (t *Table) Start() {
	go func() {
		_ = unix.SetNonblock(t.epoll, true) // makes os.NewFile use Go's poller
		conn, err := os.NewFile(uintptr(t.epoll), "deaths").SyscallConn()
		if err == nil {
			err = conn.Read(func(uintptr) (done bool) {
				t.State.Do(t.Reap)
				return false
			})
		}
		panic(fmt.Errorf("wait for deaths: %w", err))
	}()
}

// enter returns the living holder that h describes, which is h if it is new.
func (t *Table) enter(h *Holder) *Holder {
	if known := t.byKey[h.key]; known != nil {
		return known
	}
	h.life = &life{fd: -1}
	t.byKey[h.key] = h
	return h
}

// watch is enter, and takes over fd, which signals events when the holder ends.
// It returns nil if payer may not have another holder watched.
func (t *Table) watch(h *Holder, fd int, events uint32, payer uint32) *Holder {
	if known := t.byKey[h.key]; known.watched() {
		unix.Close(fd)
		return known
	}
	if t.Descriptors.Take(payer) {
		event := unix.EpollEvent{Events: events, Fd: int32(h.key), Pad: int32(h.key >> 32)}
		if unix.EpollCtl(t.epoll, unix.EPOLL_CTL_ADD, fd, &event) == nil {
			h = t.enter(h)
			h.life.fd, h.life.payer = fd, payer
			return h
		}
		t.Descriptors.Give(payer, 1)
	}
	unix.Close(fd)
	t.Warn("more processes use the mount than the limit on open files lets the daemon watch; " +
		"their files are kept. Raise the limit (LimitNOFILE=)")
	return nil
}

// maxCgroupShown bounds the description of a process.
const maxCgroupShown = 512

// adopt is watch for a process, and takes over its pidfd.
func (t *Table) adopt(p proc.Process, payer uint32) *Holder {
	cgroup := p.Cgroups.Unified
	if len(cgroup) <= 1 && p.Cgroups.Memory != "" {
		cgroup = p.Cgroups.Memory
	}
	cgroup = cgroup[:min(len(cgroup), maxCgroupShown)]
	if h := t.dying[p.PID].holder; h != nil && h.key == processKey(p) {
		unix.Close(p.FD)
		return h
	}
	h := t.watch(&Holder{key: processKey(p), PID: p.PID, UID: p.UID, Cgroup: cgroup}, p.FD, unix.EPOLLIN, payer)
	if h == nil {
		return nil
	}
	h.update(p.Stat)
	// p may have died since it was looked up, and its pid have a new owner.
	if other := t.byPID[p.PID]; other == nil || other.key < h.key {
		t.byPID[p.PID] = h
	}
	return h
}

// update takes in a new reading of a living process's stat.
func (h *Holder) update(stat proc.Stat) {
	if h.life.stat.Start != 0 && h.life.stat.Session != stat.Session {
		h.origin = untraced
	}
	h.life.stat = stat
	h.rename(stat.Comm)
	if !stat.Forked {
		h.life.family = nil
		h.execedBy = cmp.Or(h.execedBy, state.Now())
	}
}

// Reap takes in the deaths that the kernel has queued.
func (t *Table) Reap() {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(t.epoll),
			uintptr(unsafe.Pointer(&t.ready)), uintptr(len(t.ready)), 0, 0, 0)
		if errno != 0 {
			panic(fmt.Errorf("read deaths: %w", errno)) // it does not wait, so it is never interrupted
		}
		for _, e := range t.ready[:n] {
			key := uint64(uint32(e.Pad))<<32 | uint64(uint32(e.Fd))
			switch h := t.byKey[key]; {
			case key == connectorKey:
				t.readConnector()
			case h == nil:
			case !h.IsCgroup():
				t.exited(h)
			case h.emptied():
				t.died(h)
			}
		}
		if int(n) < len(t.ready) {
			return
		}
	}
}

// died acts on the kernel's word that h is dead.
func (t *Table) died(h *Holder) {
	for _, fn := range t.beforeDeath {
		fn(h)
	}
	h.ended = h.life.announced
	if h.life.recorded {
		t.State.Journal.Append(&journal.Died{Holder: t.Ref(h), Ended: h.ended})
	}
	t.noteDeparture(h)
	cgroup := h.life.cgroup
	t.remove(h)
	// The kernel holds a cgroup's event back, and a restart may be under way.
	if cgroup.emptied() {
		t.died(cgroup)
	}
}

func (t *Table) unwatch(h *Holder) {
	if !h.watched() {
		return
	}
	// Closing is not enough while a child of the daemon shares the descriptor.
	_ = unix.EpollCtl(t.epoll, unix.EPOLL_CTL_DEL, h.life.fd, nil)
	unix.Close(h.life.fd)
	h.life.fd = -1
	t.Descriptors.Give(h.life.payer, 1)
	if t.byPID[h.PID] == h {
		delete(t.byPID, h.PID)
	}
}

// remove takes a dead holder out of the table.
func (t *Table) remove(h *Holder) {
	t.unwatch(h)
	delete(t.byKey, h.key)
	if t.cgroups[h.Cgroup] == h {
		delete(t.cgroups, h.Cgroup)
	}
	h.life = nil
	t.skipDeadStarters(h)
	for _, fn := range t.afterDeath {
		fn(h)
	}
}

// Check implements state.Part.
func (t *Table) Check() error {
	for key, h := range t.byKey {
		if !h.Alive() || h.key != key {
			return fmt.Errorf("%+v is under key %d", h, key)
		}
	}
	for pid, h := range t.byPID {
		if !h.watched() || h.PID != pid || t.byKey[h.key] != h {
			return fmt.Errorf("%+v is under pid %d", h, pid)
		}
	}
	for pid, d := range t.dying {
		if h := d.holder; !h.Alive() || h.watched() || h.PID != pid {
			return fmt.Errorf("%+v is dying under pid %d", h, pid)
		}
	}
	for path, h := range t.cgroups {
		if !h.IsCgroup() || h.Cgroup != path || t.byKey[h.key] != h {
			return fmt.Errorf("%+v is under cgroup %s", h, path)
		}
	}
	return nil
}
