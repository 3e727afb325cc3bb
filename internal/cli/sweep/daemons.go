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

// checkUnserved fails if a daemon serves the tmpfs that place is on.
func checkUnserved(place mounts.Place) error {
	announced, err := presence.Find()
	if err != nil {
		return err
	}
	var st unix.Statfs_t
	if err := unix.Statfs(place.Path, &st); err != nil {
		return err
	}
	if err := announced.WithEarlyReleases().CheckUnserved(place.Device, mounts.FilesystemID(&st)); err != nil {
		return fmt.Errorf("%w, and collects by itself; see shmgc ls there", err)
	}
	return nil
}

// inquiry gathers what the daemons track in one IPC namespace.
type inquiry struct {
	namespace uint64
	swept     *liveMount
	tracked   map[string]bool  // by the name of the segment
	answers   []control.Status // one for each mount that has answered
}

// trackedSegments returns the names of the segments in this IPC namespace that
// some daemon tracks. namedDir is a mount that the user has named, or is empty.
// The mount that is swept may be nil. What that only keeps for being older does not count.
func trackedSegments(namedDir string, swept *liveMount) (map[string]bool, error) {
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
	for _, w := range presence.MountWorkers() {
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
			return nil, errors.New("shmgc watch tracks them, and collects by itself; see shmgc ls")
		}
		answered := slices.ContainsFunc(q.answers, func(s control.Status) bool { return s.StoreDevice == store.Device })
		if !answered && daemon.Tracks(q.namespace) {
			return nil, errors.New("a daemon tracks some of them, and its mount cannot be reached from here; name it in SHMGC_DIR")
		}
	}
	return q.tracked, nil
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
		isLeftOver := q.swept != nil && status.StoreDevice == q.swept.storeDevice && q.swept.isLeftOver(e)
		if (e.Namespace == q.namespace || q.namespace == 0) && !isLeftOver {
			q.tracked[e.Name.Name] = true
		}
	}
	return nil
}
