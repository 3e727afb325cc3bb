package proc

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// MountPoints returns the paths that have a mount on them for any process, and those
// that are bound elsewhere. They start at the root of one of the filesystems, and have no leading slash.
func MountPoints(devices ...uint64) (points, bound []string, err error) {
	pids, err := PIDs()
	if err != nil {
		return nil, nil, err
	}
	views := map[[2]string]bool{}
	for _, pid := range pids {
		namespace, tid, unknown := Link(pid, "ns/mnt")
		tid = cmp.Or(tid, pid)
		root, _ := os.Readlink(Path(tid, "root")) // the table shows only what is below it
		view := [2]string{namespace, root}
		if views[view] {
			continue
		}
		table, err := mountTable(tid)
		if err != nil && !hasEnded(err) && !os.IsPermission(err) {
			return nil, nil, fmt.Errorf("read the mounts of process %d: %w", pid, err)
		}
		views[view] = err == nil && unknown == nil
		points = append(points, pointsOn(table, devices)...)
		bound = append(bound, boundFrom(table, devices)...)
	}
	slices.Sort(points)
	slices.Sort(bound)
	return slices.Compact(points), slices.Compact(bound), nil
}

// boundFrom returns what one mount table shows of the filesystems.
func boundFrom(table []*mountinfo.Info, devices []uint64) (paths []string) {
	for _, m := range table {
		if isOn(m, devices) {
			paths = append(paths, strings.TrimPrefix(m.Root, "/"))
		}
	}
	return paths
}

// pointsOn returns what one mount table has mounted on the filesystems.
func pointsOn(table []*mountinfo.Info, devices []uint64) (points []string) {
	ours := map[int]*mountinfo.Info{}
	for _, m := range table {
		if isOn(m, devices) {
			ours[m.ID] = m
		}
	}
	for _, m := range table {
		if parent := ours[m.Parent]; parent != nil {
			below := path.Join(parent.Root, strings.TrimPrefix(m.Mountpoint, parent.Mountpoint))
			points = append(points, strings.TrimPrefix(below, "/"))
		}
	}
	return points
}
