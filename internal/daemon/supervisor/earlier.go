package supervisor

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/proc"
)

// The supervisor of the first release with a watcher listens for no newcomer. But
// its worker has a copy of each descriptor, and the kernel lets root copy those.

// copyFromWorker returns the watcher of dir, which has this status.
func copyFromWorker(dir string, filesystem uint64, status control.Status) (*predecessor, error) {
	errUnseen := errors.New("its worker cannot be seen from here")
	pidfd, err := unix.PidfdOpen(status.WorkerPID, 0)
	if err != nil {
		return nil, errUnseen
	}
	defer unix.Close(pidfd)
	listener, err := unix.PidfdGetfd(pidfd, link.FDControl, 0)
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("copy its descriptors, which takes CAP_SYS_PTRACE: %w", err)
	}
	path := pathOf(listener)
	unix.Close(listener) // a copy would leave the commands that are waiting without an answer
	if path != control.SocketOf(filesystem) {
		return nil, errUnseen
	}

	hello := link.Hello{
		Watch: true, Dir: dir, Options: status.Options, Mounted: status.Mounted, Restarts: status.WorkerRestarts + 1,
		Namespaces: namespacesOf(status.WorkerPID),
	}
	numbers := []int{link.FDStore, link.FDSlots, link.FDJournalA, link.FDJournalB, link.FDProgram}
	if config, _ := hello.Config(); config.Metrics != "" {
		numbers = append(numbers, link.FDMetrics)
	}
	h := link.Handover{Hello: hello, Files: map[int]int{}, Kept: map[uint64]int{}}
	kept := keptBy(status.WorkerPID, pidfd)
	for id, number := range kept {
		if h.Kept[id], err = unix.PidfdGetfd(pidfd, number, 0); err != nil {
			return nil, fmt.Errorf("copy its queues: %w", err)
		}
	}
	for _, number := range numbers { // last, which shows that it was alive all along
		if h.Files[number], err = unix.PidfdGetfd(pidfd, number, 0); err != nil {
			return nil, fmt.Errorf("copy its descriptors: %w", err)
		}
	}
	return &predecessor{h, func() (link.Handover, error) {
		return link.Handover{Hello: hello}, control.StopWatcher(dir)
	}}, nil
}

// keptBy returns a worker's numbers for the descriptors that its supervisor keeps.
// It polls each fanotify group with the group's index as the event's data.
func keptBy(pid, pidfd int) map[uint64]int {
	target := func(number int) string {
		name, _ := os.Readlink(proc.Path(pid, fmt.Sprint("fd/", number))) // or else it was closed
		return name
	}
	kept := map[uint64]int{}
	entries, _ := os.ReadDir(proc.Path(pid, "fd")) // or else the next copy fails
	for _, entry := range entries {
		if epoll, _ := strconv.Atoi(entry.Name()); target(epoll) != "anon_inode:[eventpoll]" {
			continue
		}
		info, _ := os.ReadFile(proc.Path(pid, "fdinfo/"+entry.Name()))
		for line := range strings.Lines(string(info)) {
			var number int
			var events, data uint64
			if _, err := fmt.Sscanf(line, "tfd: %d events: %x data: %x", &number, &events, &data); err != nil {
				continue
			}
			if polled := target(number); polled == "anon_inode:[fanotify]" && data < link.KeptFeed-1 {
				kept[data+1] = number
			} else if strings.HasPrefix(polled, "socket:") && isFeed(pidfd, number) {
				kept[link.KeptFeed] = number
			}
		}
	}
	return kept
}

func isFeed(pidfd, number int) bool {
	fd, err := unix.PidfdGetfd(pidfd, number, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	return domain == unix.AF_NETLINK
}
