package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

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
		Use:   "run [-o OPTS] [--in-place] [--share NAME | --job] -- CMD [ARG...]",
		Short: "Run a command with a private /dev/shm and SysV namespace, freed at its end",
		Long: `Run CMD with a private /dev/shm and SysV namespace. All that is in them is freed
when it ends, however it ends. That needs no privileges.

What CMD's processes leak is also collected while it runs. For a plain user that
takes libshmgc.so, which is preloaded. A file that a static binary or a Go program
has opened then stays until the end.

--in-place makes no namespace. CMD has the node's own /dev/shm, and only what it
made there is collected.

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
			if r.InPlace {
				defaults.SysV = "shim" // the others are not the job's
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
			case r.Share == "--" || strings.HasPrefix(r.Share, "--") && cmd.Flags().Lookup(r.Share[2:]) != nil:
				return usage(fmt.Errorf("--share needs a name, and has got %s", r.Share))
			case r.WholeJob && r.hasShare:
				return usage(errors.New("--job and --share both name the sandbox; drop one"))
			case r.InPlace && (r.WholeJob || r.Cached || r.noShim):
				return usage(errors.New("--in-place makes no sandbox and needs the shim; drop it, or drop --job, --cached and --no-shim"))
			case r.InPlace && (len(config.Tmpfs)+len(config.Flags) > 0 || config.SysV == "all" || config.Guard || config.Passthrough != defaults.Passthrough):
				return usage(errors.New("--in-place leaves the node's /dev/shm and others' segments as they are; " +
					"drop it, or drop size=, sysv=all and the other options that take a mount"))
			case r.InPlace && config.Holders == "cgroup":
				return usage(errors.New("--in-place with holders=cgroup would collect nothing, since its daemon is in that cgroup too; drop one"))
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
	flags.BoolVar(&r.InPlace, "in-place", false, "make no namespace, and collect only what CMD makes in the node's /dev/shm")
	flags.BoolVar(&r.noShim, "no-shim", false, "preload nothing; a plain user's leaks then stay until the end")
	flags.BoolVarP(&r.quiet, "quiet", "q", false, "print nothing but errors")
	markAdvanced(cmd, "cached")
	return cmd
}

// runner is what shmgc run was asked for.
type runner struct {
	sandbox.Options
	quiet, noShim, hasOptions, hasShare bool
	// withoutShim says why there is no Shim.
	withoutShim error
}

func (r *runner) say(format string, args ...any) {
	if !r.quiet {
		fmt.Fprintf(os.Stderr, "shmgc: "+format+"\n", args...)
	}
}

func (r *runner) run(argv []string) error {
	r.withoutShim = errors.New("--no-shim was given")
	if !r.noShim {
		r.Shim, r.withoutShim = sandbox.FindShim()
	}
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
	if filepath.Base(argv[0]) == "srun" {
		r.say("srun starts its tasks outside this sandbox, so they are not protected; use: srun shmgc run -- CMD")
	}
	if old := libc.TooOld(j.Path); old != "" && !r.InPlace {
		r.Plain = "glibc " + old + " cannot use a FUSE mount"
	}
	member, err := r.enter()
	if err != nil {
		return runFailure(err)
	}
	status, err := member.Run(j, r.Shim)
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
	if !r.hasShare && !r.InPlace {
		member, err := sandbox.JoinJob()
		if err == nil {
			r.introduce(member.Description, r.hasOptions)
		}
		if r.WholeJob || !errors.Is(err, sandbox.ErrNoJobSandbox) {
			return member, err
		}
	}
	if !r.hasShare {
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
	cause := r.causeOfDifference(d)
	switch {
	case r.InPlace && d.Watcher == sandbox.NodeWatcher:
		if r.hasOptions {
			r.say("shmgc serves %s already, and its options apply in the place of yours", sandbox.Dir)
		}
	case r.InPlace && cause != "":
		r.say("%snothing is collected", cause)
	case d.Watcher == sandbox.JobWatcher && cause == "":
	case d.Watcher == sandbox.OwnWatcher, d.Watcher == sandbox.JobWatcher:
		r.say("%susing a private tmpfs under shmgc watch", cause)
	case d.Watcher == sandbox.NodeWatcher:
		r.say("%susing a private tmpfs under this node's shmgc watch", cause)
	case d.Plain != "":
		r.say("%susing a private tmpfs that is freed when the job ends", cause)
	case optionsMatter && d.Options != r.Options.Options:
		r.say("joining a sandbox that has other options: %s", text.Escape(d.Options))
	}
}

// causeOfDifference returns the start of that line. That there is no mount is news only to one who could expect it.
func (r *runner) causeOfDifference(d sandbox.Description) string {
	switch {
	case d.Unwatched != "":
		return text.Escape(d.Unwatched) + "; "
	case d.Watcher == "" && r.withoutShim != nil:
		return r.withoutShim.Error() + "; "
	case d.Plain != "" && (os.Geteuid() == 0 || r.Cached):
		return d.Plain + "; "
	}
	return ""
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
