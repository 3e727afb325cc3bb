package doctor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// logindDirs are where logind looks for its settings. The first to have a file wins.
var logindDirs = []string{"/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd"}

func removeIPC() Finding {
	files := logindFiles()
	if len(files) == 0 && !logindInstalled() {
		return ok("systemd-logind is not installed", "Nothing removes a user's shared memory at logout.")
	}
	on, source := builtInRemoveIPC(files)
	for _, name := range files {
		file, err := os.Open(name)
		if err != nil {
			continue
		}
		options, _ := unit.DeserializeOptions(file) // logind passes over what it cannot read too
		file.Close()
		for _, o := range options {
			if o.Section == "Login" && o.Name == "RemoveIPC" {
				on, source = !slices.Contains([]string{"0", "no", "n", "false", "f", "off"}, strings.ToLower(o.Value)), "in "+name
			}
		}
	}
	if !on {
		return ok("logind has RemoveIPC=no "+source, "Nothing removes a user's shared memory at logout.")
	}
	found := "logind has RemoveIPC=yes " + source
	if source == "" {
		found = "logind's RemoveIPC is not set, and its default here is not known"
	}
	return problem(Warn, found,
		"When a user's last session ends, logind removes their shared memory even if a job still uses it. shmgc cannot prevent that.",
		"Set RemoveIPC=no in /etc/systemd/logind.conf and restart systemd-logind; shmgc collects what is really left.")
}

func logindInstalled() bool {
	found, _ := filepath.Glob("/usr/lib/systemd/systemd-logind")
	older, _ := filepath.Glob("/lib/systemd/systemd-logind")
	return len(found)+len(older) > 0
}

// builtInRemoveIPC returns the default, which each distribution chooses when it
// builds logind, and shows in a comment of the main file. source is empty if none does.
func builtInRemoveIPC(files []string) (on bool, source string) {
	for _, name := range slices.Concat(files, []string{"/usr/lib/systemd/logind.conf"}) {
		for line := range strings.Lines(setting(name)) {
			if value, ok := strings.CutPrefix(strings.TrimSpace(line), "#RemoveIPC="); ok && filepath.Base(name) == "logind.conf" {
				return value != "no", "by default, says " + name
			}
		}
	}
	return true, ""
}

// logindFiles returns the main file and then the drop-ins, in the order that they apply.
func logindFiles() (files []string) {
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(logindDirs) {
		if _, err := os.Stat(dir + "/logind.conf"); err == nil {
			files = []string{dir + "/logind.conf"}
		}
		names, _ := filepath.Glob(dir + "/logind.conf.d/*.conf")
		for _, name := range names {
			dropIns[filepath.Base(name)] = name
		}
	}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[base])
	}
	return files
}
