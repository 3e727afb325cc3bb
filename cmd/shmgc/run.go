package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/cli/view"
	"shmgc/internal/linux/libc"
	"shmgc/internal/sandbox"
	"shmgc/internal/sandbox/job"
	"shmgc/mountopts"
)

func init() {
	commands = append(commands, runCommand)
	stages[sandbox.KeeperStage] = sandbox.Keep
}

// The exit codes of run's own failures, as for env and timeout.
const (
	exitSandbox       = 125
	exitNotExecutable = 126
	exitNotFound      = 127
)

func runCommand() *cobra.Command {
	var o sandbox.Options
	var options []string
	var quiet bool
	cmd := &cobra.Command{
		Use:   "run [-o OPTS] [--share NAME] -- CMD [ARG...]",
		Short: "Run a command with a private, collected /dev/shm and SysV namespace",
		Long: `Run CMD with a private /dev/shm and SysV namespace. What its processes leak is
collected while it runs, and all the rest when it ends. It needs no privileges.

One user's runs with the same --share name on a node use one sandbox, which ends
with the last of them. Started as a rank by srun or mpirun, the name defaults to
the launcher's job; --share '' gives each rank its own.

Where shmgc cannot be mounted, or only without passthrough, CMD gets a plain
tmpfs, and one line says so. For root, shmgc watch collects on it. For a plain
user nothing is collected before the end, unless the node runs shmgc watch --all.

The exit status is CMD's own. Otherwise it is 125 if no sandbox could be had,
126 if CMD is not executable, and 127 if it was not found.

The options are those of shmgc mount, with keep_plain and sysv=all as defaults.`,
		Example: "  shmgc run -- mpirun -np 8 ./app\n  srun shmgc run -o size=8G -- ./app",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, argv []string) error {
			config, err := mountopts.Sandbox().Apply(options...)
			if err != nil {
				return usage(err)
			} else if config.Remount {
				return usage(errors.New(`option "remount": is for shmgc mount; run always makes a new mount`))
			}
			if config.Log != "" {
				config.Log, _ = filepath.Abs(config.Log) // the keeper works in /
			}
			o.Options, o.Watch = config.String(), true
			if !cmd.Flags().Changed("share") {
				o.Share = sandbox.LauncherJob()
			}
			return run(argv, o, quiet)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVarP(&options, "options", "o", nil, "mount options; may repeat")
	flags.StringVar(&o.Share, "share", "", "share the sandbox with this user's other runs of that `NAME`")
	flags.BoolVar(&o.Cached, "cached", false, "without passthrough, collect on the slower cached path instead of using a plain tmpfs")
	flags.BoolVarP(&quiet, "quiet", "q", false, "print nothing but errors")
	return cmd
}

func run(argv []string, o sandbox.Options, quiet bool) error {
	say := func(format string, args ...any) {
		if !quiet {
			fmt.Fprintf(os.Stderr, "shmgc: "+format+"\n", args...)
		}
	}
	j, err := job.New(argv)
	if err != nil {
		return runFailure(err)
	}
	if old := libc.TooOld(j.Path); old != "" {
		o.Plain = "glibc " + old + " cannot use a FUSE mount"
	}
	member, err := sandbox.Enter(o)
	if err != nil {
		return runFailure(err)
	}
	switch {
	case member.Watcher == sandbox.OwnWatcher:
		say("%s; using a private tmpfs under shmgc watch", member.Plain)
	case member.Watcher == sandbox.NodeWatcher:
		say("%s; using a private tmpfs under this node's shmgc watch", member.Plain)
	case member.Plain != "":
		say("%s; using a private tmpfs that is freed when the job ends", member.Plain)
	case member.Options != o.Options:
		say("joining a sandbox that has other options: %s", text.Escape(member.Options))
	}
	status, err := j.Run(member.Place)
	s := member.Leave()
	if s.MadeWay != "" {
		say("%s; the job had a plain tmpfs from then on", text.Escape(s.MadeWay))
	}
	if s.Files.Count+s.Segments.Count > 0 {
		say("collected %s", view.Amount(s.Files, s.Segments))
	}
	if err != nil {
		return runFailure(err)
	}
	return mirror(status)
}

func runFailure(err error) error {
	if e, ok := errors.AsType[job.ExecError](err); ok && e.NotFound() {
		return exitError{exitNotFound, err}
	} else if ok {
		return exitError{exitNotExecutable, err}
	}
	return exitError{exitSandbox, err}
}

// mirror ends this process as the command ended.
func mirror(status unix.WaitStatus) error {
	if status.Signaled() {
		job.Raise(status.Signal())
		return exitError{code: 128 + int(status.Signal())}
	}
	return exitError{code: status.ExitStatus()}
}
