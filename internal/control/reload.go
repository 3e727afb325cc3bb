package control

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

// upgradeTime outlasts the supervisor's own check of a program.
const upgradeTime = 30 * time.Second

// Upgrade has the daemon of dir replace its worker with one from the installed
// program, and returns once that serves. It works with a supervisor of any release.
func Upgrade(dir string) error {
	before, err := GetStatus(dir)
	if err != nil {
		return err
	}
	program, err := programOf(before)
	if err == nil {
		err = link.CheckProgram(program)
	}
	if err == nil {
		err = unix.Kill(before.SupervisorPID, unix.SIGHUP)
	}
	if err != nil {
		return explain(dir, fmt.Errorf("not upgraded: %w", err))
	}
	for deadline := time.Now().Add(upgradeTime); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		after, err := GetStatus(dir)
		if err != nil {
			return err
		}
		if after.WorkerRestarts == before.WorkerRestarts {
			continue
		}
		if !isSameFile(proc.Path(after.WorkerPID, "exe"), program) {
			return explain(dir, fmt.Errorf("not upgraded: %s failed as a worker, and the previous program serves; the daemon's log says why", program))
		}
		return nil
	}
	return explain(dir, errors.New("not upgraded: the supervisor has refused; its log says why"))
}

// programOf returns the path from which a daemon upgrades.
func programOf(s Status) (string, error) {
	if s.SupervisorPID == 0 {
		return "", errors.New("the daemon has no supervisor; restart it")
	}
	// In another pid namespace than the daemon's, its numbers are other processes'.
	cmdline, _ := os.ReadFile(proc.Path(s.WorkerPID, "cmdline"))
	worker, _ := proc.ReadStat(s.WorkerPID)
	if !strings.Contains(string(cmdline), "\x00"+link.Stage+"\x00") || worker.Parent != s.SupervisorPID {
		return "", errors.New("the daemon's processes cannot be seen from here; run this in its pid namespace")
	}
	// The program is run from here, so it must not be one that somebody else chose.
	var supervisor unix.Stat_t
	err := unix.Stat(proc.Path(s.SupervisorPID, ""), &supervisor)
	if err != nil || int(supervisor.Uid) != os.Geteuid() || !isSameFile(proc.Path(s.SupervisorPID, "ns/mnt"), "/proc/self/ns/mnt") {
		return "", errors.New("only the daemon's own user may, from its mount namespace")
	}
	if args := strings.Split(string(cmdline), "\x00"); len(args) > 4 {
		return args[3], nil
	}
	program, err := os.Readlink(proc.Path(s.SupervisorPID, "exe")) // of an earlier release
	return strings.TrimSuffix(program, " (deleted)"), err
}

func isSameFile(a, b string) bool {
	one, errA := os.Stat(a)
	other, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(one, other)
}

// ReplaceOptions makes config the options of the daemon of dir.
func ReplaceOptions(dir string, config mountopts.Config) error {
	status, err := GetStatus(dir)
	if err != nil {
		return err
	}
	current, err := status.config()
	if err != nil {
		return explain(dir, err)
	}
	text, err := current.ChangeTo(config)
	if err != nil {
		return explain(dir, fmt.Errorf("no option was changed: %w", err))
	}
	return Reconfigure(dir, text)
}
