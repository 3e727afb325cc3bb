package proc

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// HasCapability reports whether a process, or this one for 0, has a capability in its own user namespace.
func HasCapability(pid, capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// RealUID returns the user who has started a process, also if that is a setuid program.
func RealUID(pid int) (uint32, error) {
	status, err := os.ReadFile(Path(pid, "status"))
	if err != nil {
		return 0, err
	}
	_, line, _ := strings.Cut(string(status), "\nUid:\t")
	first, _, _ := strings.Cut(line, "\t")
	uid, err := strconv.ParseUint(first, 10, 32)
	return uint32(uid), err
}
