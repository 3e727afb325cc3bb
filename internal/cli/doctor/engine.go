package doctor

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/libc"
	"shmgc/internal/linux/proc"
)

// engine says whether shmgc mount or shmgc watch suits this host.
func engine() Finding {
	againstMount := ""
	old := libc.TooOld("")
	if old != "" {
		againstMount = "glibc " + old + " cannot use a mount"
	} else if register() != nil {
		againstMount = "a mount would have no passthrough"
	}
	err := fanotify.Probe()
	switch {
	case againstMount == "" && err != nil:
		return ok("shmgc mount suits this host", "It has every feature.").then(useMount)
	case againstMount == "":
		return ok("shmgc mount suits this host", "It has every feature. shmgc watch --all also works, and covers containers as they are.").then(useMount)
	case err != nil:
		found, next := "neither shmgc mount nor shmgc watch suits this user here", useRun
		if old == "" && device().Status == OK && proc.HasCapability(0, unix.CAP_SYS_ADMIN) {
			found, next = "only shmgc mount works here", useMount
		}
		cause, fix, _ := strings.Cut(err.Error(), "; ")
		return problem(Warn, found, "Here "+againstMount+", and shmgc watch fails: "+cause+".", "For shmgc watch: "+cmp.Or(fix, "see its error")+".").then(next)
	}
	meaning := "That is because " + againstMount + "."
	if connector, err := proc.OpenConnector(proc.AllNews); err == nil {
		connector.Close()
	} else {
		meaning += " It has no process feed in these namespaces. " + control.NoFeedCost
	}
	return ok("shmgc watch suits this host", meaning).then(useWatch)
}
