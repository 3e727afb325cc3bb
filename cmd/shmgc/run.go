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
	stages[sandbox.HolderStage] = sandbox.HoldForJob
}

// The exit codes of run's own failures, as for env and timeout.
const (
	exitSandbox       = 125
	exitNotExecutable = 126
	exitNotFound      = 127
)

func runCommand() *cobra.Command {
	var r runner
	var options []string
	cmd := &cobra.Command{
		Use:   "run [-o OPTS] [--share NAME | --job] -- CMD [ARG...]",
		Short: "Run a command with a private /dev/shm and SysV namespace, freed at its end",
		Long: `Run CMD with a private /dev/shm and SysV namespace. All that is in them is freed
when it ends, however it ends. That needs no privileges.

For root, what CMD's processes leak is also collected while it runs. A plain user
gets a plain tmpfs, and one line says so: nothing is collected before the end,
unless the node runs shmgc watch --all.

One user's runs with the same --share name on a node use one sandbox, which ends
with the last of them. Started as a rank by srun or mpirun, the name defaults to
the launcher's job; --share '' gives each rank its own.

In a Slurm batch script or under salloc, --job starts a sandbox on each of the
job's nodes that lasts until the job ends. CMD may then be left out. Every later
run in that job joins it, so what one step stages is there for the next.

The exit status is CMD's own. Otherwise it is 125 if no sandbox could be had,
126 if CMD is not executable, and 127 if it was not found.

-o size=8G sets the size, which is otherwise that of the node's /dev/shm.

Advanced: -o takes the options of shmgc mount, with keep_plain and sysv=all as
defaults, and with --job collect=crashed. Where shmgc cannot be mounted with
passthrough, root gets a plain tmpfs too, and shmgc watch collects on it.`,
		Example: "  shmgc run -- mpirun -np 8 ./app\n  srun shmgc run -o size=8G -- ./app\n  shmgc run --job",
		Args: func(cmd *cobra.Command, argv []string) error {
			if r.WholeJob {
				return nil
			}
			return cobra.MinimumNArgs(1)(cmd, argv)
		},
		RunE: func(cmd *cobra.Command, argv []string) error {
			defaults := mountopts.Sandbox()
			if r.WholeJob {
				defaults.Collect = "crashed" // a step may stage a segment too
			}
			config, err := defaults.Apply(options...)
			if err != nil {
				return usage(err)
			} else if config.Remount {
				return usage(errors.New(`option "remount": is for shmgc mount; run always makes a new mount`))
			}
			if !r.quiet {
				warn(config.Warnings())
			}
			if config.Log != "" {
				config.Log, _ = filepath.Abs(config.Log) // the keeper works in /
			}
			r.Options.Options, r.Watch = config.String(), true
			r.hasOptions, r.hasShare = len(options) > 0, cmd.Flags().Changed("share")
			switch {
			case r.WholeJob && r.hasShare:
				return usage(errors.New("--job and --share both name the sandbox; drop one"))
			case r.WholeJob && !sandbox.InSlurmJob():
				return runFailure(errors.New("--job: SLURM_JOB_ID is not set; use it in a batch script or under salloc"))
			}
			return r.run(argv)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVarP(&options, "options", "o", nil, "mount options; may repeat")
	flags.StringVar(&r.Share, "share", "", "share the sandbox with this user's other runs of that `NAME`")
	flags.BoolVar(&r.WholeJob, "job", false, "use one sandbox on each node until the Slurm job ends")
	flags.BoolVar(&r.Cached, "cached", false, "without passthrough, collect on the slower cached path instead of using a plain tmpfs")
	flags.BoolVarP(&r.quiet, "quiet", "q", false, "print nothing but errors")
	markAdvanced(cmd, "cached")
	return cmd
}

// runner is what shmgc run was asked for.
type runner struct {
	sandbox.Options
	quiet, hasOptions, hasShare bool
}

func (r *runner) say(format string, args ...any) {
	if !r.quiet {
		fmt.Fprintf(os.Stderr, "shmgc: "+format+"\n", args...)
	}
}

func (r *runner) run(argv []string) error {
	if r.WholeJob {
		nodes, err := sandbox.StartForJob(r.Options, len(argv) > 0)
		if err != nil {
			return runFailure(fmt.Errorf("--job: %w", err))
		}
		for _, node := range nodes {
			r.introduce(node, r.hasOptions)
		}
		if len(argv) == 0 {
			return nil
		}
	}
	j, err := job.New(argv, sandbox.Dir)
	if err != nil {
		return runFailure(err)
	}
	if old := libc.TooOld(j.Path); old != "" {
		r.Plain = "glibc " + old + " cannot use a FUSE mount"
	}
	member, err := r.enter()
	if err != nil {
		return runFailure(err)
	}
	status, err := member.Run(j)
	s := member.Leave()
	if s.MadeWay != "" {
		r.say("%s; the job had a plain tmpfs from then on", text.Escape(s.MadeWay))
	}
	if s.Files.Count+s.Segments.Count > 0 {
		r.say("collected %s", view.Amount(s.Files, s.Segments))
	}
	if err != nil {
		return runFailure(err)
	}
	return mirror(status)
}

// enter takes a place in the sandbox that --share names, else in the Slurm job's
// if that has one, else in that of the launcher's job.
func (r *runner) enter() (*sandbox.Member, error) {
	if !r.hasShare {
		member, err := sandbox.JoinJob()
		if err == nil {
			r.introduce(member.Description, r.hasOptions)
		}
		if r.WholeJob || !errors.Is(err, sandbox.ErrNoJobSandbox) {
			return member, err
		}
		r.Share = sandbox.LauncherJob()
	}
	member, err := sandbox.Enter(r.Options)
	if err == nil {
		r.introduce(member.Description, true)
	}
	return member, err
}

// introduce says how a sandbox differs from what was asked for.
func (r *runner) introduce(d sandbox.Description, optionsMatter bool) {
	switch {
	case d.Watcher == sandbox.OwnWatcher:
		r.say("%s; using a private tmpfs under shmgc watch", d.Plain)
	case d.Watcher == sandbox.NodeWatcher:
		r.say("%s; using a private tmpfs under this node's shmgc watch", d.Plain)
	case d.Plain != "":
		r.say("%s; using a private tmpfs that is freed when the job ends", d.Plain)
	case optionsMatter && d.Options != r.Options.Options:
		r.say("joining a sandbox that has other options: %s", text.Escape(d.Options))
	}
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
