package proc

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// MountPoints returns the paths that have a mount on them for any process. They
// start at the root of one of the filesystems, and have no leading slash.
func MountPoints(devices ...uint64) (points []string, err error) {
	pids, err := PIDs()
	if err != nil {
		return nil, err
	}
	views := map[[2]string]bool{}
	for _, pid := range pids {
		namespace, unknown := os.Readlink(Path(pid, "ns/mnt"))
		root, _ := os.Readlink(Path(pid, "root")) // the table shows only what is below it
		view := [2]string{namespace, root}
		if views[view] {
			continue
		}
		table, err := mountTable(pid)
		if err != nil && !hasEnded(err) && !os.IsPermission(err) {
			return nil, fmt.Errorf("read the mounts of process %d: %w", pid, err)
		}
		views[view] = err == nil && unknown == nil
		points = append(points, pointsOn(table, devices)...)
	}
	slices.Sort(points)
	return slices.Compact(points), nil
}

// pointsOn is MountPoints for one mount table.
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
