package collector

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// Who describes a process or a cgroup, also after its death.
type Who struct {
	PID int // 0 for a cgroup
	UID uint32

	key          uint64 // the same for every worker: see processKey and cgroupBit
	comm, cgroup string
	ended        uint32 // wait status + 1; 0 if it lives or the kernel did not tell
	saved        uint64 // the journal epoch that has its description
}

const (
	pidBits   = 22
	cgroupBit = 1 << 63
)

// processKey names a process for good, since it includes the start time.
func processKey(p proc.Process) uint64 { return p.Start<<pidBits | uint64(p.PID) }

func (w *Who) start() uint64 { return w.key >> pidBits }

func (w *Who) rename(comm string) {
	if w.comm != comm {
		w.comm, w.saved = comm, 0
	}
}

func (w *Who) describe() *control.Process {
	if w == nil {
		return nil
	}
	p := &control.Process{PID: w.PID, UID: w.UID, Comm: text.Valid(w.comm), Cgroup: text.Valid(w.cgroup)}
	switch status := unix.WaitStatus(w.ended - 1); {
	case w.ended == 0:
	case !status.Signaled():
		p.Ended = fmt.Sprint("exit ", status.ExitStatus())
	case unix.SignalName(status.Signal()) != "":
		p.Ended = "signal " + unix.SignalName(status.Signal())
	default:
		p.Ended = fmt.Sprintf("signal %d", status.Signal())
	}
	return p
}

// Holder is a process or a cgroup whose end is awaited.
type Holder struct {
	gc.Holder[Thing, *Who]
	fd     int    // a pidfd or cgroup.events; -1 if not watched, and then it counts as alive
	payer  uint32 // whose share of descriptors fd is from
	dead   bool
	stat   proc.Stat
	family []*Holder
	cgroup *Holder
	// resolved says that family and cgroup are all who count with it.
	resolved bool
}

// holders knows everybody who has made a request and still lives.
type holders struct {
	epoll      int
	byKey      map[uint64]*Holder
	byPID      map[int]*Holder // those that are watched
	cgroups    map[string]*Holder
	threads    threadCache
	holds      *quota.Quota
	recovering chan struct{} // not nil while holders from the journal are being looked up
	ready      [64]unix.EpollEvent
	unified    func() proc.Hierarchy
}

func (hs *holders) init() (err error) {
	hs.byKey, hs.byPID, hs.cgroups = map[uint64]*Holder{}, map[int]*Holder{}, map[string]*Holder{}
	hs.holds = quota.New(MaxHolds)
	hs.unified = sync.OnceValue(func() proc.Hierarchy {
		unified, _ := proc.Hierarchies()
		return unified
	})
	hs.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return err
}

// await calls wake whenever a death is queued. It leaves the event in the
// queue, so that whoever has the lock sees every death so far by calling reap.
func (hs *holders) await(wake func()) {
	_ = unix.SetNonblock(hs.epoll, true) // makes os.NewFile use Go's poller
	conn, err := os.NewFile(uintptr(hs.epoll), "deaths").SyscallConn()
	if err == nil {
		err = conn.Read(func(uintptr) bool {
			wake()
			return false
		})
	}
	panic(fmt.Errorf("wait for deaths: %w", err))
}

// holder returns the Holder that w describes, making it if it is new.
func (hs *holders) holder(w *Who) *Holder {
	h := hs.byKey[w.key]
	if h == nil {
		h = &Holder{fd: -1}
		h.Value, hs.byKey[w.key] = w, h
	}
	return h
}

// adopt takes over p's pidfd. It returns nil if payer may not have p watched.
func (c *Collector) adopt(p proc.Process, payer uint32) *Holder {
	w := &Who{key: processKey(p), PID: p.PID, UID: p.UID, comm: p.Comm, cgroup: p.Cgroups.Unified}
	if len(w.cgroup) <= 1 && p.Cgroups.Memory != "" {
		w.cgroup = p.Cgroups.Memory
	}
	w.cgroup = w.cgroup[:min(len(w.cgroup), 512)]
	h := c.watch(w, p.FD, unix.EPOLLIN, payer)
	if h == nil {
		return nil
	}
	if h.stat = p.Stat; !p.Forked {
		h.family = nil
	}
	h.Value.rename(p.Comm)
	// p may have died since it was looked up, and its pid have a new owner.
	if other := c.holders.byPID[p.PID]; other == nil || other.Value.key < w.key {
		c.holders.byPID[p.PID] = h
	}
	return h
}

// watch takes over fd, which signals events when the holder that w describes ends.
func (c *Collector) watch(w *Who, fd int, events uint32, payer uint32) *Holder {
	hs := &c.holders
	if h := hs.byKey[w.key]; h != nil && h.fd >= 0 {
		unix.Close(fd)
		return h
	}
	if c.FDs.Take(payer) {
		event := unix.EpollEvent{Events: events, Fd: int32(w.key), Pad: int32(w.key >> 32)}
		if unix.EpollCtl(hs.epoll, unix.EPOLL_CTL_ADD, fd, &event) == nil {
			h := hs.holder(w)
			h.fd, h.payer = fd, payer
			return h
		}
		c.FDs.Give(payer, 1)
	}
	unix.Close(fd)
	c.Warn("more processes use the mount than the limit on open files lets the daemon watch; " +
		"their files are kept. Raise the limit (LimitNOFILE=)")
	return nil
}

// findCgroup sets h.cgroup, and reports whether that worked.
func (c *Collector) findCgroup(h *Holder, groups proc.Cgroups) bool {
	// The kernel holds back a cgroup's event for some milliseconds, in which it
	// may have been removed and its name used again.
	if h.cgroup = c.holders.cgroups[groups.Unified]; h.cgroup != nil && h.cgroup.fd >= 0 && proc.Emptied(h.cgroup.fd) {
		c.died(h.cgroup)
		h.cgroup = nil
	}
	if h.cgroup == nil {
		h.cgroup, _ = c.openCgroup(groups.Unified, h.Value.UID)
	}
	return h.cgroup != nil
}

func (c *Collector) openCgroup(path string, payer uint32) (*Holder, error) {
	id, fd, err := c.holders.unified().OpenEvents(path)
	if err != nil {
		return nil, err
	}
	w := &Who{key: cgroupBit | id, UID: payer, comm: "cgroup", cgroup: path}
	var h *Holder
	if fd < 0 {
		h = c.holders.holder(w)
	} else if h = c.watch(w, fd, unix.EPOLLPRI, payer); h == nil {
		return nil, unix.EMFILE
	}
	c.holders.cgroups[path] = h
	return h, nil
}

// reap takes in the deaths that are queued.
func (c *Collector) reap() {
	hs := &c.holders
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(hs.epoll),
			uintptr(unsafe.Pointer(&hs.ready)), uintptr(len(hs.ready)), 0, 0, 0)
		if errno != 0 {
			panic(fmt.Errorf("read deaths: %w", errno)) // it does not wait, so it is never interrupted
		}
		for _, e := range hs.ready[:n] {
			h := hs.byKey[uint64(uint32(e.Pad))<<32|uint64(uint32(e.Fd))]
			if h != nil && (h.Value.PID != 0 || proc.Emptied(h.fd)) {
				c.died(h)
			}
		}
		if int(n) < len(hs.ready) {
			return
		}
	}
}

func (c *Collector) died(h *Holder) {
	for _, s := range c.sources {
		if m, ok := s.(Mourner); ok {
			m.Died(h.Value)
		}
	}
	c.bury(h)
}

func (c *Collector) bury(h *Holder) {
	hs, w := &c.holders, h.Value
	if h.fd >= 0 {
		if w.PID != 0 && h.Len() > 0 {
			if status, ok := proc.WaitStatus(h.fd, w.PID, w.start()); ok {
				w.ended = uint32(status) + 1
			}
		}
		// Closing is not enough while a child of the daemon shares the descriptor.
		_ = unix.EpollCtl(hs.epoll, unix.EPOLL_CTL_DEL, h.fd, nil)
		unix.Close(h.fd)
		c.FDs.Give(h.payer, 1)
	}
	if w.saved == c.Journal.Epoch() || h.Len() > 0 {
		c.Journal.Put(journal.Died, c.saveWho(w), uint64(w.ended))
	}
	hs.holds.Give(w.UID, h.Len())
	c.machine.Died(&h.Holder, now())
	delete(hs.byKey, w.key)
	if hs.byPID[w.PID] == h {
		delete(hs.byPID, w.PID)
	}
	if hs.cgroups[w.cgroup] == h {
		delete(hs.cgroups, w.cgroup)
	}
	cgroup := h.cgroup
	h.dead, h.fd, h.family, h.cgroup = true, -1, nil, nil
	// Do not wait for the held-back event: a restart may be under way.
	if cgroup != nil && cgroup.fd >= 0 && proc.Emptied(cgroup.fd) {
		c.died(cgroup)
	}
}

// rewatch looks up the holders that the journal named. Until then they count as
// alive. It runs beside the serving of requests, without the lock at first.
func (c *Collector) rewatch(all []*Holder) {
	for _, h := range all {
		w := h.Value
		if w.PID == 0 {
			c.Lock()
			found, err := c.openCgroup(w.cgroup, w.UID)
			if found != nil && found.fd >= 0 && proc.Emptied(found.fd) {
				c.died(found)
			}
			if !h.dead && found != h && (err == nil || proc.Vanished(err) && len(c.holders.unified()) > 0) {
				c.died(h)
			}
			c.Unlock()
			continue
		}
		p, err := proc.Find(w.PID)
		c.Lock()
		switch {
		case err == nil && processKey(p) == w.key && !h.dead:
			c.adopt(p, w.UID)
		case err == nil:
			unix.Close(p.FD)
			fallthrough
		case proc.Vanished(err):
			if !h.dead && h.fd < 0 {
				c.died(h)
			}
		}
		c.Unlock()
	}
	c.Lock()
	close(c.holders.recovering)
	c.holders.recovering = nil
	c.Unlock()
}
