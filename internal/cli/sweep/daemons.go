package sweep

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// A daemon knows of holders and pins that a sweep cannot see. So a sweep leaves
// alone what any daemon looks after, and stops if it cannot tell what that is.

// checkUnserved fails if a daemon serves the tmpfs with this device and id.
func checkUnserved(device, filesystem uint64) error {
	daemons, err := presence.FindAll()
	if err != nil {
		return err
	}
	if err := daemons.CheckUnserved(device, filesystem); err != nil {
		return fmt.Errorf("%w, and its daemon cannot be reached from here; run sweep where that runs", err)
	}
	return nil
}

// inquiry gathers what the daemons track in one IPC namespace.
type inquiry struct {
	namespace uint64
	swept     *daemon
	tracked   map[string]bool  // by the name of the segment
	answers   []control.Status // one for each mount that has answered
}

// trackedSegments returns the names of the segments in this IPC namespace that
// some daemon tracks. namedDir is a mount that the user has named, or is empty.
// The daemon that is swept may be nil. What that only keeps for being older does not count.
func trackedSegments(namedDir string, swept *daemon) (map[string]bool, error) {
	announced, err := presence.Find()
	if err != nil {
		return nil, err
	}
	q := &inquiry{namespace: proc.NamespaceInode(os.Getpid(), "ipc"), tracked: map[string]bool{}, swept: swept}
	if namedDir != "" {
		if err := q.ask(namedDir); err != nil {
			return nil, fmt.Errorf("SHMGC_DIR: %w", err)
		}
	}
	if err := q.askMounts(); err != nil {
		return nil, err
	}
	workers, err := presence.MountWorkers()
	if err != nil {
		return nil, err
	}
	for _, w := range workers {
		if slices.ContainsFunc(q.answers, func(s control.Status) bool { return s.WorkerPID == w.PID }) {
			continue
		}
		// A daemon that has announced itself is dealt with below.
		if err := q.ask(w.Dir); err != nil && w.Namespace == q.namespace && announced[w.Store] == nil {
			return nil, err
		}
	}
	for store, daemon := range announced {
		if !daemon.IsMount() && daemon.Tracks(q.namespace) {
			if err := q.askWatcher(presence.Daemons{store: daemon}, namedDir); err != nil {
				return nil, err
			}
			continue
		}
		answered := slices.ContainsFunc(q.answers, func(s control.Status) bool { return s.StoreDevice == store.Device })
		if !answered && daemon.Tracks(q.namespace) {
			return nil, errors.New("a daemon tracks some of them, and its mount cannot be reached from here; name it in SHMGC_DIR")
		}
	}
	return q.tracked, nil
}

// askWatcher asks the one daemon in watcher, by way of a directory that it watches.
func (q *inquiry) askWatcher(watcher presence.Daemons, namedDir string) error {
	dirs := []string{namedDir, "/dev/shm"}
	if q.swept != nil {
		dirs = append(dirs, q.swept.dir)
	}
	for _, dir := range dirs {
		var st unix.Statfs_t
		if unix.Statfs(dir, &st) != nil || watcher.CheckUnserved(0, mounts.FilesystemID(&st)) == nil {
			continue
		}
		if status, err := control.GetStatus(dir); err == nil {
			if status.All {
				dir = control.Everywhere
			}
			return q.ask(dir)
		}
	}
	return errors.New("shmgc watch tracks some of them, and cannot be reached from here; name what it watches in SHMGC_DIR")
}

// askMounts asks every mount in the mount table, at any place where it shows.
func (q *inquiry) askMounts() error {
	all, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(control.FSType))
	if err != nil {
		return fmt.Errorf("read the mount table: %w", err)
	}
	results := map[[2]int]error{}
	for _, m := range all {
		device := [2]int{m.Major, m.Minor}
		if err, asked := results[device]; !asked || err != nil {
			results[device] = q.ask(m.Mountpoint)
		}
	}
	for _, err := range results {
		if err != nil {
			return err
		}
	}
	return nil
}

const answerTime = 30 * time.Second

func (q *inquiry) ask(dir string) error {
	var status control.Status
	var segments []control.Entry
	answered := make(chan error, 1)
	go func() {
		var statusErr, listErr error
		status, statusErr = control.GetStatus(dir)
		if statusErr == nil {
			segments, listErr = control.Segments(dir)
		}
		answered <- errors.Join(statusErr, listErr)
	}()
	select {
	case err := <-answered:
		if err != nil {
			return err
		}
	case <-time.After(answerTime):
		return fmt.Errorf("%s does not answer; see whether the shmgc processes are stopped", text.Escape(dir))
	}
	q.answers = append(q.answers, status)
	for _, e := range segments {
		if (e.Namespace == q.namespace || q.namespace == 0) && !q.swept.isLeftOver(status, e) {
			q.tracked[e.Name.Name] = true
		}
	}
	return nil
}
