package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"shmgc/internal/base/text"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
)

// A step is what a finding leaves the user to do.
type step int

const (
	repair    step = iota // what its Fix says
	inspect               // a daemon serves the directory
	anyEngine             // none does
	useRun
	useMount
	useWatch
)

func (f Finding) then(next step) Finding {
	f.leadsTo = next
	return f
}

const shm = "/dev/shm"

// runtimeDirs are what Docker, containerd, CRI-O and root's Podman make when they start.
var runtimeDirs = []string{"/run/docker", "/run/containerd", "/run/crio", "/run/libpod"}

// advise picks one of the README's commands. It adds no failure to those of the checks.
func advise(dir string, found map[string]Finding) Finding {
	const crashed = "It removes libraries' scratch and the segments that crashes leave. Plain files stay."
	const forJob = "Put the job in the place of bash. For the whole node, run shmgc doctor as root."
	where, engine := found["mount"].leadsTo, found["engine"].leadsTo
	switch {
	case where == inspect:
		return advice("shmgc is running here", "This shows what is there, and why it stays.", "shmgc ls"+argument(dir))
	case where == repair, found["kernel"].Status == Fail:
	case where == useMount:
		return advice("Replace the dead mount", "Do that as root, and add any options that it had.", "shmgc mount"+argument(dir)+" -o collect=crashed")
	case engine == useRun && found["userns"].Status == OK:
		meaning := "All of it is freed when the job ends. "
		if found["shim"].Status == OK {
			meaning = "Its leaks are collected while it runs, and all is freed when it ends. "
		}
		return advice("Give your job a /dev/shm of its own", meaning+forJob, "shmgc run -- bash")
	case engine == useRun && found["shim"].Status == OK:
		return advice("Collect your job's leaks in this node's /dev/shm", "Only what the job made is removed. "+forJob, "shmgc run --in-place -- bash")
	case argument(dir) == "" && hasContainers() && fanotify.Probe() == nil:
		return advice("Watch this node and all its containers", crashed, "shmgc watch --all")
	case engine == useWatch && isTmpfs(dir):
		return advice("Watch this node", crashed, "shmgc watch"+argument(dir))
	case engine == useMount, engine == useWatch && argument(dir) != "" && found["fuse"].Status == OK:
		return advice("Mount shmgc on this node", crashed, "shmgc mount"+argument(dir)+" -o collect=crashed")
	}
	return Finding{Check: "advice", Status: Warn, Found: "No command suits this host yet", Meaning: "Fix what the checks found, and run shmgc doctor again."}
}

func advice(what, meaning, command string) Finding {
	return Finding{Check: "advice", Status: OK, Found: what, Meaning: meaning, Command: command}
}

func hasContainers() bool {
	return slices.ContainsFunc(runtimeDirs, func(dir string) bool {
		_, err := os.Lstat(dir)
		return err == nil
	})
}

// isTmpfs reports whether dir is the root of one.
func isTmpfs(dir string) bool {
	place, err := mounts.At(dir)
	return err == nil && place.Top && place.Mount.FSType == "tmpfs"
}

// argument returns a space and dir as a word for a shell, or nothing for the default.
func argument(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	switch {
	case dir == shm:
		return ""
	case regexp.MustCompile(`^[\w/.@+-]+$`).MatchString(dir):
		return " " + dir
	case text.Escape(dir) != dir: // in the quotes in which a shell undoes that
		return " $'" + strings.ReplaceAll(text.Escape(dir), "'", `\'`) + "'"
	}
	return " '" + strings.ReplaceAll(dir, "'", `'\''`) + "'"
}
