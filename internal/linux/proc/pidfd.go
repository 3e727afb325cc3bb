package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// OpenNamed is Open for the process of a pidfd that the thread tid has open.
func OpenNamed(tid, pidfd int) (Process, error) {
	pid := pidOf(tid, pidfd)
	if pid <= 0 {
		return Process{}, unix.ESRCH
	}
	p, err := Open(pid)
	if err == nil && pidOf(tid, pidfd) != pid { // its pid has passed to another
		unix.Close(p.FD)
		return Process{}, unix.ESRCH
	}
	return p, err
}

// pidOf returns 0 or less if the process is reaped, or outside this pid namespace.
func pidOf(tid, pidfd int) int {
	info, _ := Promptly(tid, func() ([]byte, error) { return os.ReadFile(Path(tid, fmt.Sprint("fdinfo/", pidfd))) }, nil)
	_, rest, _ := strings.Cut(string(info), "\nPid:")
	number, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(strings.TrimSpace(number))
	return pid
}
