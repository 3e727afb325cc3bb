package proc

import (
	"os"
	"slices"
	"strings"
)

const maxAncestors = 256

// Ancestors returns the pids of a process's parent, that one's, and so on, as
// far as they can be read. It may wait for a moment.
func Ancestors(pid int) (ancestors []int) {
	for len(ancestors) < maxAncestors {
		stat, err := StatPromptly(pid)
		if err != nil || stat.Parent == 0 {
			break
		}
		pid = stat.Parent
		ancestors = append(ancestors, pid)
	}
	return ancestors
}

// StatPromptly is ReadStat that waits only for a moment.
func StatPromptly(pid int) (Stat, error) {
	return Promptly(pid, func() (Stat, error) { return ReadStat(pid) }, nil)
}

// trackers are what the command lines have of the helpers that programs start to
// unlink their shared memory: Python's and joblib's, and PyTorch's.
var trackers = []string{".resource_tracker", ".semaphore_tracker", "torch_shm_manager"}

// IsResourceTracker reports whether a process is such a helper. It may wait for a moment.
func IsResourceTracker(pid int) bool {
	cmdline, _ := Promptly(pid, func() ([]byte, error) { return os.ReadFile(Path(pid, "cmdline")) }, nil)
	return slices.ContainsFunc(trackers, func(name string) bool { return strings.Contains(string(cmdline), name) })
}
