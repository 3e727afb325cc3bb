//go:build platforms

package platforms_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// boxLimits keep a runaway box from taking the host's memory or pids. Each hierarchy has some of these files.
var boxLimits = map[string]string{"memory.max": "6G", "memory.limit_in_bytes": "6G", "pids.max": "4096"}

func boxCommand(e *Env) []string {
	if !proc.PidfdTellsStatus() {
		e.Lacks("Linux 6.15, since a box has no proc connector to tell a crash from an exit")
	}
	e.Sh("touch root/test/output; mount --bind output root/test/output; mount -o bind,ro " + Root() + "/bin/platforms/tools root/test/tools")
	command := []string{Root() + "/tests/platforms/testdata/box", root}
	for line := range strings.Lines(readText("/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, own := fields[1], fields[2]
		mountpoint := "/sys/fs/cgroup/" + strings.TrimPrefix(controllers, "name=")
		if controllers == "" {
			unified, _ := proc.Hierarchies()
			if len(unified) == 0 {
				e.Lacks("cgroup v2")
			}
			mountpoint, own = unified[0].Mountpoint, "/" // a v2 cgroup with processes passes no controller on
		}
		command = append(command, mountpoint+":"+makeCgroup(e, mountpoint+own))
	}
	return command
}

// makeCgroup makes a cgroup that is removed after the test, with all below it.
func makeCgroup(e *Env, parent string) string {
	dir, err := os.MkdirTemp(parent, "shmgc-test-")
	e.Must(err)
	e.Cleanup(func() { e.Await("the box's cgroups are removed", func() bool { return removeCgroups(dir) }) })
	e.Must(os.Chmod(dir, 0o755))
	for file, limit := range boxLimits {
		if exists(dir + "/" + file) {
			e.Must(os.WriteFile(dir+"/"+file, []byte(limit), 0))
		}
	}
	// A v1 cpuset takes no process while it is empty.
	if cpus, err := os.ReadFile(parent + "/cpuset.cpus"); err == nil {
		e.Must(os.WriteFile(dir+"/cpuset.cpus", cpus, 0))
		e.Must(os.WriteFile(dir+"/cpuset.mems", []byte(readText(parent+"/cpuset.mems")), 0))
	}
	return dir
}

func removeCgroups(top string) bool {
	var dirs []string
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		_ = unix.Rmdir(dir) // one that is still busy is tried again
	}
	return len(dirs) == 0
}
