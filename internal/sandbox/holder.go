package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// HoldForJob is the holder's program. Its argument is Options as JSON.
func HoldForJob(args []string) error {
	var o Options
	if len(args) == 0 || json.Unmarshal([]byte(args[0]), &o) != nil {
		return errors.New("a job's sandbox can be started only by shmgc run --job")
	}
	// sbatch --signal and scancel --signal reach every step, and end no job.
	signal.Ignore(unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	terminations := make(chan os.Signal, 1)
	signal.Notify(terminations, unix.SIGTERM)
	hasScript := slices.Contains(args, besideScript)
	if hasScript {
		unix.CloseOnExec(fdScript)
	}
	member, err := Enter(o)
	if err != nil {
		return err
	}
	description, _ := json.Marshal(member.Description) // strings
	fmt.Printf("%s%s\n", readyMark, description)
	if hasScript {
		for !proc.Exited(fdScript) {
			_, _ = unix.Poll([]unix.PollFd{{Fd: fdScript, Events: unix.POLLIN}}, -1) // a signal only wakes it
		}
	} else {
		for range terminations {
			if jobIsEnding() {
				break
			}
		}
	}
	// Slurm would kill the keeper with this task, while other steps still wind up.
	if s := member.Leave(); !s.Ending && member.keeper != 0 {
		_, _ = unix.Wait4(member.keeper, nil, 0, nil)
	}
	return nil
}

// jobIsEnding asks Slurm whether a SIGTERM is more than a warning. Without an answer
// it is not, and if it was after all, SIGKILL follows.
func jobIsEnding() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "squeue", "--noheader", "--states=all", "--format=%T", "--jobs="+slurmJob()).Output()
	states := strings.Fields(string(out))
	return err == nil && len(states) > 0 && !slices.ContainsFunc(states, func(state string) bool {
		return slices.Contains([]string{"RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"}, state)
	})
}
