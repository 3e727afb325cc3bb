package doctor

import (
	"strings"

	"shmgc/internal/control"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/libc"
	"shmgc/internal/linux/proc"
)

// engine says whether shmgc mount or shmgc watch suits this host.
func engine() Finding {
	againstMount := ""
	if old := libc.TooOld(""); old != "" {
		againstMount = "glibc " + old + " cannot use a mount"
	} else if register() != nil {
		againstMount = "a mount would have no passthrough"
	}
	err := fanotify.Probe()
	switch {
	case againstMount == "" && err != nil:
		return ok("shmgc mount suits this host", "It has every feature.")
	case againstMount == "":
		return ok("shmgc mount suits this host", "It has every feature. shmgc watch --all also works, and covers containers as they are.")
	case err != nil:
		cause, _, _ := strings.Cut(err.Error(), ";")
		return problem(Warn, "neither engine suits this user here", "That is because "+againstMount+", and shmgc watch cannot "+cause+".",
			"Run shmgc watch as root, outside any user namespace, on Linux 5.14 or later. Or use shmgc run.")
	}
	meaning := "That is because " + againstMount + "."
	if connector, err := proc.OpenConnector(proc.AllNews); err == nil {
		connector.Close()
	} else {
		meaning += " It has no process feed in these namespaces. " + control.NoFeedCost
	}
	return ok("shmgc watch suits this host", meaning)
}
