package fanotify

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// capabilities are those without which a watcher collects nothing of other users.
var capabilities = []struct {
	number int
	name   string
}{
	{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN"},             // for fanotify, and to copy a mount
	{unix.CAP_SYS_PTRACE, "CAP_SYS_PTRACE"},           // to look at processes
	{unix.CAP_DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"}, // to open a file by its handle
	{unix.CAP_LEASE, "CAP_LEASE"},                     // to have it confirmed unused
}

// Probe returns nil if this process can watch a tmpfs, and otherwise says why not.
func Probe() error {
	var missing []string
	for _, c := range capabilities {
		if !proc.HasCapability(0, c.number) {
			missing = append(missing, c.name)
		}
	}
	if len(missing) > 0 && os.Geteuid() == 0 {
		return Lacks(missing...)
	}
	g, err := NewGroup()
	if err != nil {
		return Explain(fmt.Errorf("start fanotify: %w", err))
	}
	defer unix.Close(int(g))
	if len(missing) > 0 {
		return Lacks(missing...)
	}
	return Explain(g.tryOnNewTmpfs())
}

// Lacks returns the error for missing capabilities.
func Lacks(names ...string) error {
	return fmt.Errorf("this process lacks %s; add to the capabilities of its container or service", strings.Join(names, ", "))
}

// tryOnNewTmpfs watches a tmpfs that is mounted nowhere. Linux 5.10 makes a group, but refuses that.
func (g Group) tryOnNewTmpfs() error {
	filesystem, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("make a tmpfs to try: %w", err)
	}
	defer unix.Close(filesystem)
	if err := unix.FsconfigCreate(filesystem); err != nil {
		return fmt.Errorf("make a tmpfs to try: %w", err)
	}
	mount, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("make a tmpfs to try: %w", err)
	}
	defer unix.Close(mount)
	file, err := unix.Openat(mount, "probe", unix.O_CREAT|unix.O_RDONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("make a file to try: %w", err)
	}
	defer unix.Close(file)
	if _, err := unix.FcntlInt(uintptr(file), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return errors.New("take a lease: " + err.Error() + "; without one no file is ever collected, so run sysctl fs.leases-enable=1")
	}
	if err := g.Watch(file); err != nil {
		return fmt.Errorf("have fanotify watch a tmpfs: %w", err)
	}
	return nil
}

// Explain adds the way out to an error of fanotify's.
func Explain(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w; watching takes root (CAP_SYS_ADMIN and CAP_DAC_READ_SEARCH) outside any user namespace, "+
			"or use shmgc run for one command", err)
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENODEV):
		return fmt.Errorf("%w; watching takes Linux 5.14 with CONFIG_FANOTIFY, or use shmgc mount", err)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%w; raise the sysctl fs.fanotify.max_user_groups", err)
	}
	return err
}
