package presence

import (
	"iter"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
)

// Anybody can take a read lock, and /proc/locks does not say who has. So the
// lock is looked for among the descriptors of all processes.

const (
	// maxDescriptors is how many of each process are looked at. A daemon's lock is on one of its first.
	maxDescriptors = 64
	// searchTime bounds a search, after which the rest of the processes count as out of sight.
	searchTime = 2 * time.Second
)

// author is a process that announces something.
type author struct {
	uid       uint32
	isAdmin   bool   // in its own user namespace, as every daemon is, and no ordinary container's root
	namespace uint64 // its IPC namespace, if that belongs to its user namespace
}

func authorAt(pid int) (a author, err error) {
	a.uid, err = proc.RealUID(pid)
	a.isAdmin = proc.HasCapability(pid, unix.CAP_SYS_ADMIN)
	if namespace, err := proc.OpenNamespace(pid, "ipc"); err == nil {
		if proc.Governs(pid, namespace) {
			a.namespace = proc.InodeOf(namespace)
		}
		unix.Close(namespace)
	}
	return a, err
}

// may reports whether an author may hold a lock on a file of this owner. Another
// user's daemon speaks only for that user's own tmpfs, and own IPC namespace.
func (a author) may(l lock, owner uint32) bool {
	switch {
	case !a.isAdmin:
		return false
	case isTrusted(a.uid):
		return true
	case l.offset == serving:
		return a.uid == owner && l.file.Inode == mounts.RootOfTmpfs
	}
	return l.offset == ofNamespace(a.namespace)
}

func isTrusted(uid uint32) bool { return uid == 0 || int(uid) == os.Getuid() }

// believable returns those of the locks that count. Each comes with how many hold it.
//
// Where processes are out of sight, as from a container, a lock counts unless it is known to be false.
func believable(locks map[lock]int) (believed []lock) {
	isFalse := map[lock]bool{}
	seesAll := seesEveryProcess()
	deadline := time.Now().Add(searchTime)
	for pid := range suspects() {
		if len(locks) == 0 || time.Now().After(deadline) {
			seesAll = false
			break
		}
		if seesAll && !proc.HasCapability(pid, unix.CAP_SYS_ADMIN) {
			continue
		}
		held, err := proc.Promptly(pid, func() (map[lock]bool, error) { return locksOf(pid) }, nil)
		seesAll = seesAll && (err == nil || !proc.Alive(pid))
		for l, may := range held {
			isFalse[l] = !may
			if may && locks[l] > 0 {
				believed = append(believed, l)
				delete(locks, l)
			}
		}
	}
	for l, holders := range locks {
		if !seesAll && (!isFalse[l] || holders > 1) {
			believed = append(believed, l)
		}
	}
	return believed
}

func seesEveryProcess() bool {
	const firstPIDNamespace = 0xeffffffc
	return os.Geteuid() == 0 && proc.NamespaceInode(os.Getpid(), "pid") == firstPIDNamespace
}

// suspects yields every process, in such an order that a search mostly ends early.
func suspects() iter.Seq[int] {
	return func(yield func(int) bool) {
		done := map[int]bool{os.Getpid(): true}
		if !yield(os.Getpid()) {
			return
		}
		// The last pass is for a process to which a daemon has given its descriptor meanwhile.
		for _, onlyDaemons := range []bool{true, false, false} {
			pids, _ := proc.PIDs() // without /proc, Find has failed already
			for _, pid := range pids {
				if done[pid] || onlyDaemons && !isNamedLikeADaemon(pid) {
					continue
				}
				done[pid] = true
				if !yield(pid) {
					return
				}
			}
		}
	}
}

func isNamedLikeADaemon(pid int) bool {
	comm, _ := os.ReadFile(proc.Path(pid, "comm")) // or else it has ended
	return string(comm) == "shmgc\n"
}

// locksOf returns the locks that a process holds, and for each whether it may.
func locksOf(pid int) (map[lock]bool, error) {
	dir, err := os.Open(proc.Path(pid, "fdinfo"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	descriptors, _ := dir.Readdirnames(maxDescriptors) // or else it has none
	held := map[lock]bool{}
	for _, name := range descriptors {
		info, err := os.ReadFile(proc.Path(pid, "fdinfo/"+name))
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
		_, owner := fileAt(proc.Path(pid, "fd/"+name))
		fd, _ := strconv.Atoi(name)
		for l := range locks {
			held[l] = held[l] || fd > unix.Stderr && a.may(l, owner) // sudo has the standard ones from its user
		}
	}
	return held, nil
}
