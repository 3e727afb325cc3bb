package sandbox

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// UserNamespaceSettings are what may forbid a user namespace.
const UserNamespaceSettings = "the sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and " +
	"kernel.apparmor_restrict_unprivileged_userns, and a container's seccomp profile"

const orInPlace = "; or use shmgc run --in-place, which needs none"

// isolation says which namespaces a process gets.
type isolation int

const (
	none   isolation = iota
	enough           // a user namespace too, if it must be
	asUser
)

// spawn starts this program in a new session, with fds from descriptor 3 on.
func spawn(args []string, wanted isolation, fds ...int) (pid int, err error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	defer unix.Close(null)
	sys := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWIPC}
	attr := &syscall.ProcAttr{Dir: "/", Files: []uintptr{uintptr(null), uintptr(null), uintptr(null)}, Sys: sys}
	for _, fd := range fds {
		attr.Files = append(attr.Files, uintptr(fd)) // -1 is left closed
	}
	argv := append([]string{"shmgc"}, args...)
	if wanted == none {
		sys.Cloneflags = 0
		return syscall.ForkExec("/proc/self/exe", argv, attr)
	}
	if os.Geteuid() == 0 && wanted == enough {
		pid, err = syscall.ForkExec("/proc/self/exe", argv, attr)
		if !errors.Is(err, unix.EPERM) {
			return pid, explainSpawn(err, "the sysctls user.max_mnt_namespaces and user.max_ipc_namespaces")
		}
	}
	sys.Cloneflags |= unix.CLONE_NEWUSER
	sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	// A user other than root would lose the new namespace's capabilities at exec.
	sys.AmbientCaps = []uintptr{
		unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_DAC_READ_SEARCH, unix.CAP_FOWNER, unix.CAP_FSETID,
		unix.CAP_CHOWN, unix.CAP_SYS_PTRACE, unix.CAP_IPC_OWNER, unix.CAP_SETPCAP,
	}
	pid, err = syscall.ForkExec("/proc/self/exe", argv, attr)
	return pid, explainSpawn(err, UserNamespaceSettings)
}

func explainSpawn(err error, settings string) error {
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("cannot make a namespace: the limit on their number is reached or is 0; check %s%s", settings, orInPlace)
	} else if err != nil {
		return fmt.Errorf("cannot make a namespace: %w; check %s%s", err, settings, orInPlace)
	}
	return nil
}

// ProbeUserNamespace reports whether a sandbox can be had without privileges.
func ProbeUserNamespace() error {
	pid, err := spawn([]string{KeeperStage}, asUser)
	if err != nil {
		return err
	}
	var status unix.WaitStatus
	if _, err := unix.Wait4(pid, &status, 0, nil); err != nil || status != 0 {
		return errors.New("a user namespace can be made, but nothing may be mounted in it")
	}
	return nil
}
