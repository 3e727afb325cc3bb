package presence

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// Anybody can take a read lock, and /proc/locks does not say who has. So the
// lock is looked for among the descriptors of all processes.

// author is a process that announces something.
type author struct {
	uid       uint32
	isTrusted bool   // it is the administrator's, or of the user who asks
	namespace uint64 // its IPC namespace, if it is that one's administrator
}

func authorAt(pid int) (a author, err error) {
	a.uid, err = proc.RealUID(pid)
	isAdmin := proc.HasCapability(pid, unix.CAP_SYS_ADMIN) // which an ordinary container's root is not
	a.isTrusted = a.uid == 0 && isAdmin || a.uid != 0 && int(a.uid) == os.Getuid()
	if namespace, err := proc.OpenNamespace(pid, "ipc"); err == nil {
		if isAdmin && proc.Governs(pid, namespace) {
			a.namespace = proc.InodeOf(namespace)
		}
		unix.Close(namespace)
	}
	return a, err
}

// may reports whether an author may hold a lock on a file of this owner. A plain
// user's daemon speaks only for the user's own tmpfs, and own IPC namespace.
func (a author) may(l lock, owner uint32) bool {
	if l.offset == serving {
		return a.isTrusted || a.uid == owner && l.file.Inode == mounts.RootOfTmpfs
	}
	return a.isTrusted || l.offset == ofNamespace(a.namespace)
}

// believable returns those of the locks that count. Each comes with how many hold it.
//
// Where processes are out of sight, as from a container, a lock counts unless it is known to be false.
func believable(locks map[lock]int) (believed []lock) {
	rightful := map[lock]bool{} // of those that were found
	complete := seesEveryProcess()
	asked := map[int]bool{}
	for pass := 0; pass < 2 && len(locks) > 0; pass++ { // a daemon may give its descriptor to a new process meanwhile
		pids, err := proc.PIDs()
		complete = complete && err == nil
		for _, pid := range daemonsFirst(slices.DeleteFunc(pids, func(pid int) bool { return asked[pid] })) {
			asked[pid] = true
			held, err := proc.Promptly(pid, func() (map[lock]bool, error) { return locksOf(pid) }, nil)
			complete = complete && (err == nil || proc.Vanished(err))
			for l, may := range held {
				rightful[l] = rightful[l] || may
				if may && locks[l] > 0 {
					believed = append(believed, l)
					delete(locks, l)
				}
			}
			if len(locks) == 0 {
				return believed
			}
		}
	}
	for l, holders := range locks {
		if _, isFalse := rightful[l]; !complete && (!isFalse || holders > 1) {
			believed = append(believed, l)
		}
	}
	return believed
}

func seesEveryProcess() bool {
	const firstPIDNamespace = 0xeffffffc
	return os.Geteuid() == 0 && proc.NamespaceInode(os.Getpid(), "pid") == firstPIDNamespace
}

// daemonsFirst orders processes so that a search mostly ends early.
func daemonsFirst(pids []int) []int {
	var daemons, others []int
	for _, pid := range pids {
		if isNamedLikeADaemon(pid) {
			daemons = append(daemons, pid)
		} else {
			others = append(others, pid)
		}
	}
	return append(daemons, others...)
}

func isNamedLikeADaemon(pid int) bool {
	comm, _ := os.ReadFile(proc.Path(pid, "comm")) // or else it has ended
	return string(comm) == "shmgc\n"
}

// locksOf returns the locks that a process holds, and for each whether it may.
func locksOf(pid int) (map[lock]bool, error) {
	descriptors, err := os.ReadDir(proc.Path(pid, "fdinfo"))
	held := map[lock]bool{}
	for _, entry := range descriptors {
		info, err := os.ReadFile(proc.Path(pid, "fdinfo/"+entry.Name()))
		if err != nil && !proc.Vanished(err) {
			return held, err
		}
		locks := parseLocks(strings.ReplaceAll(string(info), "lock:\t", ""))
		if len(locks) == 0 {
			continue
		}
		a, err := authorAt(pid)
		if err != nil {
			return held, err
		}
		_, owner := fileAt(proc.Path(pid, "fd/"+entry.Name()))
		fd, _ := strconv.Atoi(entry.Name())
		for l := range locks {
			held[l] = held[l] || fd > unix.Stderr && a.may(l, owner) // sudo has the standard ones from its user
		}
	}
	return held, err
}
