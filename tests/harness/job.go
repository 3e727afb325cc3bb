package harness

import (
	"bufio"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
)

// StartJob starts a user's shmgc run --in-place, with a command that only stays
// alive. All that the test starts later has that command's preload and socket, and
// so belongs to the job. After end it has not, and the watcher winds up.
func (e *Env) StartJob(uid int, options ...string) (end func()) {
	e.Helper()
	log, err := os.OpenFile(LogFile, os.O_CREATE|os.O_WRONLY, 0o644)
	e.Must(err)
	e.Must(log.Chown(uid, uid))
	log.Close()
	e.checkLogAtEnd()

	cmd := Session(Command(uid, Shmgc, "run", "--in-place", "-o", strings.Join(append(options, "log="+LogFile), ","),
		"--", "sh", "-c", `echo "$LD_PRELOAD"; echo "$`+control.SocketVariable+`"; read -r ended; true`))
	in, err := cmd.StdinPipe()
	e.Must(err)
	out, err := cmd.StdoutPipe()
	e.Must(err)
	var said strings.Builder
	cmd.Stderr = &said
	e.Must(cmd.Start())
	e.Cleanup(func() { in.Close() }) // and till then it is not closed for being unreachable

	variables, lines := []string{"LD_PRELOAD", control.SocketVariable}, bufio.NewScanner(out)
	finish := func() error {
		in.Close()
		return cmd.Wait()
	}
	for _, name := range variables {
		if !lines.Scan() || lines.Text() == "" {
			err := finish()
			e.Fatalf("the job has no %s: %v\n%s", name, err, &said)
		}
		e.Setenv(name, lines.Text())
	}
	way := e.Way
	e.Way, e.JobUser = Job, uid
	return func() {
		e.Way, e.JobUser = way, 0
		for _, name := range variables {
			e.Must(os.Unsetenv(name))
		}
		e.Must(finish())
	}
}

// mountAsJob is Mount in the way Job, with a mount's defaults. The size is the node's, so it is set there.
func (e *Env) mountAsJob(options []string) {
	e.Helper()
	own := []string{"nokeep_plain"}
	for _, option := range options {
		if strings.HasPrefix(option, "size=") || strings.HasPrefix(option, "nr_inodes=") {
			e.Must(unix.Mount("", Shm, "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, option))
		} else {
			own = append(own, option)
		}
	}
	e.StartJob(0, own...)
}

// HasWatcher reports whether /dev/shm is a tmpfs under a watcher, root's or a job's.
func (e *Env) HasWatcher() bool { return e.Way == Watch || e.Way == Job }

// Unshimmed starts an actor of root's that has no shim, even in a job.
func (e *Env) Unshimmed() *Actor { return e.ActorOf(0, "LD_PRELOAD=") }

// User returns a user whom the daemon serves: Alice, or in the way Job the job's own.
func (e *Env) User() int {
	if e.Way == Job {
		return e.JobUser
	}
	return Alice
}
