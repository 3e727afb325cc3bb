package watch

import (
	"golang.org/x/sys/unix"

	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/proc"
)

// checkNeeds fails if the engine would collect nothing for want of something that
// fanotify.Probe does not ask for, and warns if it would collect less.
func (e *Engine) checkNeeds() error {
	if e.config.ForJob {
		return nil
	}
	if e.config.Dir == "" && !proc.HasCapability(0, unix.CAP_SYS_CHROOT) {
		return fanotify.Lacks("CAP_SYS_CHROOT")
	}
	if !proc.HasCapability(0, unix.CAP_DAC_OVERRIDE) {
		e.config.History.Warn("the daemon lacks CAP_DAC_OVERRIDE, so what is in other users' directories stays")
	}
	for name, capability := range map[string]int{"FOWNER": unix.CAP_FOWNER, "SETUID": unix.CAP_SETUID, "SETGID": unix.CAP_SETGID, "SETPCAP": unix.CAP_SETPCAP} {
		if !proc.HasCapability(0, capability) {
			e.config.History.Warn("the daemon lacks CAP_" + name + ", so files may stay in a /dev/shm that is not root's, as in a user namespace")
		}
	}
	if e.config.ScanSysV && !proc.HasCapability(0, unix.CAP_IPC_OWNER) {
		e.config.History.Warn("the daemon lacks CAP_IPC_OWNER, so other users' SysV segments stay")
	}
	return nil
}
