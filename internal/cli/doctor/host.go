package doctor

import (
	"os"
	"strings"
)

func setting(path string) string {
	text, _ := os.ReadFile(path) // a kernel that lacks the feature lacks the file
	return strings.TrimSpace(string(text))
}

func leases() Finding {
	if setting("/proc/sys/fs/leases-enable") == "1" {
		return ok("fs.leases-enable is 1", "The kernel can confirm that a file is unused.")
	}
	return problem(Warn, "file leases are turned off", "The kernel cannot confirm that a file is unused, so no file is ever collected or swept.",
		"Run sysctl fs.leases-enable=1.")
}

func seLinux() Finding {
	if setting("/sys/fs/selinux/enforce") != "1" {
		return ok("SELinux does not enforce", "No policy stands between programs and the mount.")
	}
	return problem(Warn, "SELinux enforces", "All files of a FUSE mount have one label, fusefs_t, which confined services may be denied.",
		"Mount with -o context=system_u:object_r:tmpfs_t:s0, and watch the audit log.")
}

// tmpfsInFstab reports whether fstab has a tmpfs at dir. mount(8) then takes
// whatever is there for one, and does not call shmgc for a remount.
func tmpfsInFstab(dir string) bool {
	for line := range strings.Lines(setting("/etc/fstab")) {
		fields := strings.Fields(line)
		if len(fields) > 2 && fields[0][0] != '#' && strings.TrimSuffix(fields[1], "/") == dir && fields[2] == "tmpfs" {
			return true
		}
	}
	return false
}
