package proc

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// No call asks the kernel whether a directory is in use, or through a FUSE mount
// whether a socket is bound. So every process is looked at.

// Usage is what the visible processes have in use of some filesystems.
type Usage struct {
	// Inodes are the numbers of what is open, or is a working or root directory.
	Inodes map[uint64]bool
	// Mounted are the paths below the filesystem's root, without a leading
	// slash, that are bound somewhere or have a mount on them.
	Mounted map[string]bool
	// Sockets are the inode numbers of all open sockets, and of all unix sockets
	// in the processes' network namespaces.
	Sockets map[uint64]bool
}

func newUsage() Usage { return Usage{map[uint64]bool{}, map[string]bool{}, map[uint64]bool{}} }

// SeesAll reports whether this process is in the first pid namespace, from which every process is visible.
var SeesAll = sync.OnceValue(func() bool {
	const firstNamespace = 0xeffffffc // the kernel's PROC_PID_INIT_INO
	var st unix.Stat_t
	return unix.Stat("/proc/self/ns/pid", &st) == nil && st.Ino == firstNamespace
})

// maxListings bounds how often the processes are listed again, for those that
// were forked meanwhile.
const maxListings = 4

// DirectoriesInUse looks at every process. It fails if one that has any of the
// filesystems cannot be asked. What this process has open does not count.
func DirectoriesInUse(devices ...uint64) (Usage, error) {
	all, seen, namespaces := newUsage(), map[int]bool{}, map[string]bool{}
	for range maxListings {
		pids, err := PIDs()
		if err != nil {
			return all, err
		}
		pids = slices.DeleteFunc(pids, func(pid int) bool { return seen[pid] })
		for _, pid := range pids {
			seen[pid] = true
			if err := all.addProcess(pid, devices, namespaces); err != nil {
				return all, fmt.Errorf("see what process %d has in use: %w", pid, err)
			}
		}
		if len(pids) == 0 {
			break
		}
	}
	return all, nil
}

// processUsage is the part of a Usage that is one process's own.
type processUsage struct {
	Usage
	tid          int    // of a thread that lives
	mounts, nets string // name its view of the mounts, and its network namespace
}

// addProcess skips the namespaces that are in done, and adds the others to it.
func (u Usage) addProcess(pid int, devices []uint64, done map[string]bool) error {
	own, err := Promptly(pid, func() (processUsage, error) { return usageOf(pid, devices) }, nil)
	if errors.Is(err, os.ErrPermission) {
		table, tableErr := mountTable(pid)
		hasAny := slices.ContainsFunc(table, func(m *mountinfo.Info) bool { return isOn(m, devices) })
		if hasEnded(tableErr) || tableErr == nil && !hasAny {
			return nil
		}
	}
	if hasEnded(err) {
		return nil
	} else if err != nil {
		return err
	}
	maps.Copy(u.Inodes, own.Inodes)
	maps.Copy(u.Sockets, own.Sockets)
	if !done[own.mounts] {
		err = u.addMounts(own.tid, devices)
		done[own.mounts] = err == nil
	}
	if !done[own.nets] && err == nil {
		err = u.addUnixSockets(own.tid)
		done[own.nets] = err == nil
	}
	if hasEnded(err) {
		return nil
	}
	return err
}

// hasEnded is Vanished, and also holds for a zombie's mount table.
func hasEnded(err error) bool { return Vanished(err) || errors.Is(err, unix.EINVAL) }

func usageOf(pid int, devices []uint64) (own processUsage, err error) {
	own.Usage = newUsage()
	own.mounts, own.tid, err = Link(pid, "ns/mnt")
	if err != nil {
		return own, err
	}
	own.nets, _ = os.Readlink(Path(own.tid, "ns/net")) // or else it has ended
	root, _ := own.note(Path(own.tid, "root"), devices)
	own.mounts += fmt.Sprint(" ", root.Mnt_id, " ", root.Ino) // the table shows only what is below the root

	threads, err := Threads(pid)
	if err != nil {
		return own, err
	}
	var links []string
	for _, tid := range threads { // each may have directories of its own
		links = append(links, Path(tid, "cwd"), Path(tid, "root"))
	}
	if pid != os.Getpid() {
		fds, err := numbered(Path(own.tid, "fd"))
		if err != nil {
			return own, err
		}
		for _, fd := range fds {
			links = append(links, Path(own.tid, "fd/"+strconv.Itoa(fd)))
		}
	}
	for _, link := range links {
		// Any other error is from some other filesystem, or says that the link is gone.
		if _, err := own.note(link, devices); errors.Is(err, unix.ENOMEM) {
			return own, err
		}
	}
	return own, nil
}

// note records what a link in /proc leads to, without asking its filesystem.
func (u Usage) note(link string, devices []uint64) (st unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_TYPE|unix.STATX_MNT_ID, &st)
	switch {
	case err != nil:
	case slices.Contains(devices, unix.Mkdev(st.Dev_major, st.Dev_minor)):
		u.Inodes[st.Ino] = true
	case st.Mode&unix.S_IFMT == unix.S_IFSOCK:
		u.Sockets[st.Ino] = true
	}
	return st, err
}

func mountTable(pid int) ([]*mountinfo.Info, error) {
	file, err := os.Open(Path(pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mountinfo.GetMountsFromReader(file, nil)
}

func isOn(m *mountinfo.Info, devices []uint64) bool {
	return slices.Contains(devices, unix.Mkdev(uint32(m.Major), uint32(m.Minor)))
}

func (u Usage) addMounts(tid int, devices []uint64) error {
	table, err := mountTable(tid)
	for _, path := range append(boundFrom(table, devices), pointsOn(table, devices)...) {
		u.Mounted[path] = true
	}
	return err
}

// addUnixSockets finds those too that are on their way from one process to another.
func (u Usage) addUnixSockets(tid int) error {
	table, err := os.ReadFile(Path(tid, "net/unix"))
	for line := range strings.Lines(string(table)) { // Num RefCount Protocol Flags Type St Inode Path
		if fields := strings.Fields(line); len(fields) > 6 {
			inode, _ := strconv.ParseUint(fields[6], 10, 64)
			u.Sockets[inode] = true
		}
	}
	return err
}

// Socket returns the inode number of the socket that a call of OpBind binds, or 0.
func (c Call) Socket() uint64 {
	link, _ := os.Readlink(Path(c.tid, fmt.Sprint("fd/", int32(c.args[0]))))
	var inode uint64
	_, _ = fmt.Sscanf(link, "socket:[%d]", &inode)
	return inode
}
