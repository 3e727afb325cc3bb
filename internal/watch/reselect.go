package watch

import (
	"cmp"
	"strings"

	"shmgc/internal/linux/proc"
)

// Reselect follows Start if Config.Selects is not the predecessor's. It ends the
// sites that a new watcher would not take, and those with no process to tell by.
func (e *Engine) Reselect() {
	first := map[*site]int{}
	for pid, m := range e.discovery.processes {
		if m.view != nil && (first[m.view.site] == 0 || pid < first[m.view.site]) {
			first[m.view.site] = pid
		}
	}
	for _, s := range e.sites() {
		pid := first[s]
		if s.name == hostName {
			pid = 1
		}
		groups, err := proc.ReadCgroups(pid)
		cgroup := strings.TrimPrefix(cmp.Or(strings.TrimPrefix(groups.Unified, "/"), groups.Memory), "/")
		if pid == 0 || err != nil || !e.config.Selects(cgroup) {
			s.end()
		}
	}
	e.discover(true) // which stops the scan of their SysV segments
}
