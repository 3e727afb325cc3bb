package runtimes

import (
	"path"
	"regexp"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/linux/proc"
)

// slurmJob finds a job's id. Newer versions of Slurm name the cgroup by another id, the SLUID.
var slurmJob = regexp.MustCompile(`(?:job_(\d+)|(s[0-9A-Z]{13}))$`)

// UnitOf returns the Slurm job that a process is in, or the service that systemd has started
// it for. systemd and Slurm keep that record in the name of a cgroup. It may wait for a moment.
func UnitOf(pid int) place.Workload {
	workload, _ := proc.Promptly(pid, func() (place.Workload, error) { // or else it has no better name
		unit, _, err := proc.UnitOf(pid)
		if id := slurmJob.FindStringSubmatch(unit); id != nil && proc.IsSlurmJob(unit) {
			return place.Workload{Job: id[1] + id[2]}, nil
		}
		stat, _ := proc.ReadStat(pid)
		parent, _ := proc.ReadStat(stat.Parent)
		if parent.Comm == "systemd" && strings.HasSuffix(unit, ".service") {
			return place.Workload{Unit: shortened(path.Base(unit))}, nil
		}
		return place.Workload{}, err
	}, nil)
	return workload
}
