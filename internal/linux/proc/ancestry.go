package proc

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

const maxFamily = 256

var errHiddenParent = errors.New("the process that started it cannot be seen")

// Family returns the process that pid was forked from if pid has not exec'd
// since, and so on upward. After an error the list is incomplete, and its
// pidfds must still be closed. It may wait for a moment.
func Family(pid int, s Stat) (family []Process, err error) {
	for s.Forked {
		if len(family) == maxFamily {
			return family, errHiddenParent
		}
		forker, err := Forker(pid, s)
		if Vanished(err) {
			break
		} else if err != nil {
			return family, err
		}
		family = append(family, forker)
		s = forker.Stat
	}
	return family, nil
}

// Forker returns the parent in s if that runs the same program as pid. An
// orphan's parent is not its forker, and runs some other program.
func Forker(pid int, s Stat) (Process, error) {
	if s.Parent == 0 {
		return Process{}, errHiddenParent
	}
	parent, err := openOlder(s.Parent, s)
	if err != nil {
		return Process{}, err
	}
	// Where the programs cannot be told, the parent counts.
	if ours, theirs := program(pid), program(parent.PID); ours != theirs && ours != "" && theirs != "" {
		unix.Close(parent.FD)
		return Process{}, unix.ESRCH
	}
	return parent, nil
}

// program returns the path of what a process runs, or "".
func program(pid int) string {
	exe, _ := Promptly(pid, func() (string, error) {
		exe, _, err := Link(pid, "exe")
		return exe, err
	}, nil)
	return strings.TrimSuffix(exe, " (deleted)")
}

// openOlder is Open for an ancestor of the process s. One that started later
// merely has the pid of that ancestor, which has vanished.
func openOlder(pid int, s Stat) (Process, error) {
	p, err := Open(pid)
	if err == nil && p.Start > s.Start {
		unix.Close(p.FD)
		return Process{}, unix.ESRCH
	}
	return p, err
}

// Starter returns the nearest living ancestor of pid in its session, or an error
// for which Vanished holds if there is none. It may wait for a moment.
//
// A session's leader has none, unless it is a fork that has not exec'd. sudo runs
// each command below such a leader, which is a part of sudo and no login.
func Starter(pid int, s Stat) (Process, error) {
	switch {
	case pid == 1, s.Session == pid && !s.Forked:
		return Process{}, unix.ESRCH
	case s.Session == pid:
		return Forker(pid, s)
	}
	starter, err := parentInSession(s)
	if Vanished(err) { // and another may have adopted it since s was read
		now, statErr := Promptly(pid, func() (Stat, error) { return ReadStat(pid) }, nil)
		isBeingReaped := now.Parent == 0
		if statErr == nil && now.Start == s.Start && now.Parent != s.Parent && !isBeingReaped {
			starter, err = parentInSession(now)
		}
	}
	// The kernel has forgotten the ancestors of an orphan. Its session's leader is
	// one for sure, and the leader of its process group is likely to be.
	for _, leader := range []int{s.Session, s.Group} {
		if Vanished(err) && leader != 0 && leader != pid {
			starter, err = inSession(leader, s)
		}
	}
	if Vanished(err) && s.Session == 0 {
		err = errHiddenParent // the leader is outside this pid namespace
	}
	return starter, err
}

func parentInSession(s Stat) (Process, error) {
	if s.Parent == 0 {
		return Process{}, errHiddenParent
	}
	return inSession(s.Parent, s)
}

func inSession(pid int, s Stat) (Process, error) {
	p, err := openOlder(pid, s)
	if err == nil && p.Session != s.Session {
		unix.Close(p.FD)
		return Process{}, unix.ESRCH
	}
	return p, err
}
