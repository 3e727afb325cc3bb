// Package demo interrupts the same small job again and again, on tmpfs and on
// shmgc, and counts what is left. Each side runs in a sandbox of its own.
package demo

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"shmgc/internal/base/text"
	"shmgc/internal/cli/view"
	"shmgc/internal/sandbox"
	"shmgc/internal/sandbox/job"
)

// Stage is the first argument of the processes that run Play.
const Stage = "__demo"

const (
	rounds      = 8
	storeSize   = 48 << 20
	fileSize    = 8 << 20
	segmentSize = 1 << 20
)

// round is what one side saw after one interrupted start.
type round struct {
	Failure         string
	Files, Segments int
	Bytes           int64
}

func (r round) String() string {
	if r.Failure != "" {
		return "FAILED: " + r.Failure
	}
	return fmt.Sprintf("%-7s  %-10s  %7s", text.Count(r.Files, "file"), text.Count(r.Segments, "segment"), text.Size(r.Bytes))
}

// Show runs the demo, and fails unless every start on shmgc worked and left nothing.
func Show(w io.Writer, t view.Terminal) error {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("the demo's job needs %s, which is not in PATH; install a shell and util-linux", program)
		}
	}
	var sides [2]*json.Decoder
	for i, name := range []string{"tmpfs", "shmgc"} {
		side := exec.Command("/proc/self/exe", Stage, "sandbox", name)
		side.Stderr, side.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		out, err := side.StdoutPipe()
		if err == nil {
			err = side.Start()
		}
		if err != nil {
			return err
		}
		defer func() {
			out.Close()
			_ = side.Wait() // what matters has come through the pipe
		}()
		sides[i] = json.NewDecoder(bufio.NewReader(out))
	}
	var last [2]round
	leaked, failedAt := false, 0
	for n := 1; n <= rounds; n++ {
		for i, side := range sides {
			last[i] = (round{})
			if side.Decode(&last[i]) != nil {
				return errors.New("the demo could not run; shmgc doctor says what this host lacks")
			}
		}
		if n == 1 {
			fmt.Fprintf(w, "A job makes a file of %s in /dev/shm (%s in all) and a SysV segment of\n"+
				"%s, and is killed before it removes them. This is what is left each time.\n\n",
				text.Size(fileSize), text.Size(storeSize), text.Size(segmentSize))
			fmt.Fprintln(w, t.Paint(view.Bold, fmt.Sprintf("%-5s  %-34s  %s", "start", "on tmpfs", "on shmgc")))
		}
		if last[0].Failure != "" && failedAt == 0 {
			failedAt = n
		}
		colour := view.Green
		if last[1] != (round{}) {
			leaked, colour = true, view.Red
		}
		fmt.Fprintf(w, "%5d  %s  %s\n", n, t.Paint(view.Red, fmt.Sprintf("%-34s", last[0])), t.Paint(colour, last[1].String()))
	}
	if leaked {
		return errors.New("shmgc left something behind, or a start failed on it")
	}
	fmt.Fprintf(w, "\nOn tmpfs start %d failed, with %s leaked. On shmgc all %d started,\nand nothing is left.\n", failedAt, text.Size(last[0].Bytes), rounds)
	return nil
}

// Play is the program of the demo's own processes.
func Play(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "sandbox":
		return enter(args[1])
	case len(args) == 2 && args[0] == "side":
		return side(args[1] == "shmgc")
	}
	return errors.New("this can be started only by shmgc demo")
}

// enter runs one side in its sandbox.
func enter(name string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	j, err := job.New([]string{self, Stage, "side", name}, sandbox.Dir)
	if err != nil {
		return err
	}
	// A sandbox with a keep list has a daemon of its own, whatever watches the node.
	o := sandbox.Options{Options: fmt.Sprintf("size=%d,grace=100ms,sysv=all,keep_plain,keep=none", storeSize)}
	var withoutShim error
	if name == "tmpfs" {
		o.Plain = "to compare"
	} else { // as in shmgc run, with --cached if there is no shim
		o.Shim, withoutShim = sandbox.FindShim()
		o.Watch, o.Cached = true, withoutShim != nil
	}
	member, err := sandbox.Enter(o)
	if err != nil {
		return err
	}
	defer member.Leave()
	switch {
	case member.Plain == o.Plain, member.Watcher == sandbox.OwnWatcher, member.Watcher == sandbox.JobWatcher:
	case withoutShim != nil:
		return fmt.Errorf("%s, and %w", member.Plain, withoutShim)
	default:
		return errors.New(member.Unwatched)
	}
	_, err = member.Run(j, o.Shim)
	return err
}
