package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/linux/waypoint"
	"shmgc/mountopts"
)

// liveMount is a shmgc mount that is swept. Its daemon knows of pins and holders,
// and only it can take a lease on the store. So it confirms and removes.
type liveMount struct {
	sweep       *Sweep
	storeDevice uint64
	keepKeys    []uint32 // of its options

	mu        sync.Mutex
	confirmed []target // and not yet removed
}

type target struct {
	control.SweepTarget
	prefix  string // the waypoint at which the daemon is asked, and where the paths start
	finding *Finding
}

func targetOf(f file, paths []string) target {
	t := target{SweepTarget: control.SweepTarget{Inode: f.ino}, finding: f.Finding}
	t.prefix, _ = waypoint.Split(paths[0])
	if slices.ContainsFunc(paths, func(path string) bool { return !strings.HasPrefix(path, t.prefix) }) {
		t.prefix = ""
	}
	for _, path := range paths {
		t.Paths = append(t.Paths, []byte(path[len(t.prefix):]))
	}
	return t
}

// A request must fit in an attribute, and each name takes the daemon a descriptor.
const (
	maxRequestBytes = control.MaxReply / 2
	maxRequestNames = control.MaxSweepTargets
)

// onMount returns the mount that dir, which is open as root, is on, if that may be swept.
func (s *Sweep) onMount(dir string, root int) (*liveMount, error) {
	status, err := control.GetStatus(dir)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	switch err := control.AskToSweep(root, control.SweepRequest{}); {
	case status.Lingering:
		return nil, errors.New("the daemon of this mount was stopped, and removes nothing")
	case errors.Is(err, unix.EINVAL): // all that is wrong with the request is that it is empty
		options, err := mountopts.ParseSaved(status.Options)
		return &liveMount{sweep: s, storeDevice: status.StoreDevice, keepKeys: options.KeepKeys}, err
	case errors.Is(err, unix.EPERM):
		return nil, errors.New("shmgc is mounted there, and only root may sweep a mount, with CAP_SYS_ADMIN and from the daemon's user namespace")
	case errors.Is(err, unix.EOPNOTSUPP):
		return nil, fmt.Errorf("shmgc %s is mounted there, and cannot be swept; upgrade it with: shmgc reload", status.Version)
	default:
		return nil, fmt.Errorf("ask the daemon: %w", err)
	}
}

// isLeftOver reports whether a segment in the mount's listing is there only because
// it is older than the mount: it has no pin and no holder, and no option keeps it.
func (m *liveMount) isLeftOver(e control.Entry) bool {
	isKept := slices.ContainsFunc(m.keepKeys, func(key uint32) bool { return fmt.Sprintf("0x%08x", key) == e.Key })
	return e.Reason == new(gc.Policy).Keeps(gc.Foreign, gc.Facts{}) && e.Holding == 0 && !isKept
}

// ask asks about targets that have the same prefix.
func (m *liveMount) ask(remove bool, targets ...target) error {
	r := control.SweepRequest{Delete: remove, DefaultKeep: m.sweep.Policy.DefaultKeep, Before: time.Now().Add(-m.sweep.OlderThan)}
	for _, t := range targets {
		r.Targets = append(r.Targets, t.SweepTarget)
		r.Directories = r.Directories || t.finding.Type == "directory"
	}
	prefix := targets[0].prefix
	return m.sweep.below.At(prefix, func(dir int) error {
		if prefix == "" {
			return control.AskToSweep(dir, r)
		}
		opened, err := openBeneath(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY) // a waypoint is only a path
		if err != nil {
			return err
		}
		defer unix.Close(opened)
		return control.AskToSweep(opened, r)
	})
}

// judge settles f with the daemon's word. What may go is left to removeConfirmed.
func (m *liveMount) judge(f file, paths []string) {
	t := targetOf(f, paths)
	fd, err := m.sweep.below.Open(paths[0], unix.O_PATH)
	if errors.Is(err, unix.EXDEV) {
		f.settle(control.StateKept, isMountPoint)
		return
	} else if err == nil {
		unix.Close(fd)
	}
	if f.settleAnswer(m.ask(false, t)) && m.sweep.Delete {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.confirmed = append(m.confirmed, t)
	}
}

// settleAnswer settles f with the daemon's answer, and reports whether it may go.
func (f *Finding) settleAnswer(err error) bool {
	switch {
	case err == nil:
		f.settle(control.StateOrphan, wouldGo)
	case errors.Is(err, control.SweepTracked):
		f.settle(control.StateKept, "made on the mount; see shmgc ls")
	case errors.Is(err, control.SweepKept):
		f.settle(control.StateKept, "pinned or kept by the mount")
	case errors.Is(err, control.SweepHeld):
		f.settle(control.StateHeld, "a process that opened it is alive")
	case errors.Is(err, control.SweepInUse):
		f.settle(control.StateHeld, isInUse)
	case errors.Is(err, control.SweepUnconfirmed):
		f.settle(control.StateKept, "the kernel will not say whether it is in use")
	case errors.Is(err, control.SweepChanged):
		f.settle(control.StateHeld, usedMeanwhile)
	case errors.Is(err, unix.E2BIG):
		f.settle(control.StateKept, "has too many names")
	default:
		f.fail("ask the daemon", err)
	}
	return err == nil
}

// removeConfirmed has the daemon remove what it has confirmed, many at a time.
func (m *liveMount) removeConfirmed() {
	for len(m.confirmed) > 0 {
		batch := m.confirmed[:batchLength(m.confirmed)]
		err := m.ask(true, batch...)
		for _, t := range batch {
			m.settleRemoval(t, err)
		}
		m.confirmed = m.confirmed[lengthDone(batch):]
	}
}

// lengthDone returns how much of a batch needs no second request. The daemon's word
// that directories are unused soon goes stale, and it then leaves the rest.
func lengthDone(batch []target) int {
	for i, t := range slices.Backward(batch) {
		if t.finding.Removed && t.finding.Type == "directory" {
			return i + 1
		}
	}
	return len(batch)
}

func batchLength(targets []target) int {
	bytes, names := 0, 0
	for i, t := range targets {
		for _, path := range t.Paths {
			bytes += len(path)
			names++
		}
		if i > 0 && (bytes > maxRequestBytes || names > maxRequestNames || t.prefix != targets[0].prefix) {
			return i
		}
	}
	return len(targets)
}

// settleRemoval finds out what became of a target, whose request ended with err.
func (m *liveMount) settleRemoval(t target, err error) {
	var st unix.Statx_t
	prefix, rest := waypoint.Split(t.finding.Exact())
	missing := m.sweep.below.At(prefix, func(dir int) error {
		return unix.Statx(dir, rest, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_INO, &st)
	})
	switch {
	case err != nil:
		t.finding.fail("remove it", err)
	case errors.Is(missing, unix.ENOENT), missing == nil && st.Ino != t.Inode:
		t.finding.settleRemoval(nil)
	case !t.finding.settleAnswer(m.ask(false, t)):
	case t.finding.Type == "directory":
		t.finding.settle(control.StateHeld, "the daemon found it in use, or not empty")
	default:
		t.finding.fail("remove it", errors.New("the daemon has left it"))
	}
}
