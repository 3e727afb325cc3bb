package proc

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Stat is the part of /proc/PID/stat that shmgc uses.
type Stat struct {
	Comm   string
	Parent int
	// Group and Session are the pids of their leaders. Like Parent, each is 0 for
	// a process outside this pid namespace.
	Group, Session int
	Forked         bool   // has not exec'd since it was forked
	Start          uint64 // clock ticks after boot; with the pid, it names a process for good
	Exiting        bool   // of the first thread: it has begun to exit, or is a zombie
	Zombie         bool   // of the first thread; others may live
	Status         int    // wait status, if a zombie
}

const (
	pfExiting    = 0x4
	pfForkNoExec = 0x40
	tick         = 10 * time.Millisecond // USER_HZ is 100 on every architecture that Go supports
)

// ReadStat reads a process's stat. It waits while that process is in execve,
// so it is prompt only for a process that is dead or blocked in a request.
func ReadStat(pid int) (Stat, error) {
	var buf [1280]byte
	text, err := read(Path(pid, "stat"), buf[:])
	if err != nil {
		return Stat{}, err
	}
	return parseStat(text)
}

func parseStat(text []byte) (s Stat, err error) {
	// The command name may hold anything, parentheses included.
	open, closing := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	if open < 0 || closing < open {
		return s, errMalformed
	}
	s.Comm = string(text[open+1 : closing])
	number := func(field []byte) uint64 {
		n, e := strconv.ParseUint(string(field), 10, 63)
		if e != nil {
			err = errMalformed
		}
		return n
	}
	// A process that is being reaped has -1.
	signed := func(field []byte) int { return int(number(bytes.Replace(field, []byte("-1"), []byte("0"), 1))) }
	n := 2 // fields are numbered as in proc(5)
	for field := range bytes.FieldsSeq(text[closing+1:]) {
		n++
		switch n {
		case 3:
			s.Zombie = field[0] == 'Z' || field[0] == 'X'
		case 4:
			s.Parent = int(number(field))
		case 5:
			s.Group = signed(field)
		case 6:
			s.Session = signed(field)
		case 9:
			s.Forked = number(field)&pfForkNoExec != 0
			s.Exiting = number(field)&pfExiting != 0
		case 22:
			s.Start = number(field)
		case 52:
			s.Status = int(number(field))
		}
	}
	if n < 52 {
		err = errMalformed
	}
	return s, err
}

// Started returns the time of day at which the process started.
func (s Stat) Started() time.Time {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // cannot fail for this clock
	return time.Now().Add(time.Duration(s.Start)*tick - time.Duration(up.Nano()))
}

// readStatus returns the process that a thread belongs to, and its effective uid.
func readStatus(tid int) (pid int, uid uint32, err error) {
	var buf [512]byte
	text, err := read(Path(tid, "status"), buf[:])
	if err != nil {
		return 0, 0, err
	}
	return parseStatus(text)
}

func parseStatus(text []byte) (pid int, uid uint32, err error) {
	field := func(label string, index int) uint64 {
		_, line, _ := bytes.Cut(text, []byte(label))
		line, _, whole := bytes.Cut(line, []byte("\n"))
		if fields := bytes.Fields(line); whole && index < len(fields) {
			if n, e := strconv.ParseUint(string(fields[index]), 10, 32); e == nil {
				return n
			}
		}
		err = errMalformed
		return 0
	}
	// The kernel escapes newlines in the name that comes first.
	pid, uid = int(field("\nTgid:", 0)), uint32(field("\nUid:", 1))
	return pid, uid, err
}

// InGroup reports whether a thread that is blocked in a request has this supplementary group.
func InGroup(tid int, gid uint32) bool {
	status, _ := os.ReadFile(Path(tid, "status")) // or else it has none
	_, line, _ := strings.Cut(string(status), "\nGroups:")
	line, _, _ = strings.Cut(line, "\n")
	return slices.Contains(strings.Fields(line), strconv.FormatUint(uint64(gid), 10))
}

// IsBeingKilled reports whether a thread that is blocked in a request will die once that is answered.
func IsBeingKilled(tid int) bool {
	status, _ := os.ReadFile(Path(tid, "status")) // or else it is not known to
	_, line, _ := strings.Cut(string(status), "\nSigPnd:")
	line, _, _ = strings.Cut(line, "\n")
	pending, _ := strconv.ParseUint(strings.TrimSpace(line), 16, 64)
	return pending&(1<<(unix.SIGKILL-1)) != 0
}
