package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/daemon/supervisor"
	"shmgc/internal/daemon/worker"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

func init() {
	commands = append(commands, mountCommand)
	stages[link.Stage] = worker.Main
	stages[link.StandInStage] = supervisor.StandIn
	stages[supervisor.BackgroundStage] = supervisor.Background
	stages[supervisor.FlushStage] = func(args []string) error { return supervisor.Flush(dirArg(args)) }
}

// keepingHelp has the options that mount and watch share, and that most people need.
const keepingHelp = `    dry_run            report what would go, and remove nothing (nodry_run)
    keep=GLOB          never remove what matches; also keep=sysv:KEY; may repeat
    expire=7d          what only the policy keeps goes once unused that long
    grace=2s           how long a file outlasts its last user, or never
    remount            change the options of the running daemon`

const optionHelp = `Options for -o, separated by commas:

    collect=crashed    remove only scratch, and the segments that crashes leave
` + keepingHelp + `
    size=2G            as for tmpfs

Advanced options:

    collect=dead       the default policy
    keep_plain         with it, keep plain files but not scratch (nokeep_plain)
    scratch=GLOB       what matches goes however its users ended; may repeat
    nokeep noscratch   empty those lists
    nodefaultkeep      also collect the names on the default keep list
    nodefaultscratch   do not take the names that libraries generate for scratch
    holders=family     who else holds a file; or holders=opener, holders=cgroup
    guard              refuse a stranger's unlink of a held file (noguard)
    unlink=tolerant    or strict: unlinking a name that is gone fails
    unlink_window=10m  how long a removed name is remembered
    sysv=shim          which SysV segments to collect: shim, all or off
    passthrough=auto   or on, off
    noacl              no POSIX ACLs, which spares older kernels some requests
    spin=100us         how long to poll for the next request; 0 never does
    metrics=PORT       serve Prometheus metrics; also IP:PORT
    log=FILE           append the log to FILE
    leave_tmpfs        keep the files in a tmpfs at DIR that outlasts the mount
    leave_cgroup       in a container: go on serving after it has ended
    nr_inodes= mode= uid= gid= huge=               as for tmpfs
    context= fscontext= defcontext= rootcontext=   SELinux labels

Put a value that has a comma, a space or other punctuation in double quotes, as
in -o 'keep="a b"'.`

func mountCommand() *cobra.Command {
	var options []string
	var foreground, mkdir bool
	cmd := &cobra.Command{
		Use:   "mount [DIR]",
		Short: "Mount shmgc on DIR (default /dev/shm)",
		Long: `Mount shmgc on DIR (default /dev/shm), and return once it serves.

By default it removes every file whose users have all ended: plain files too,
once the login or service that made them has. On a node whose programs nobody
has reviewed, use -o collect=crashed.

Where DIR is the root of a tmpfs, its files stay visible. SIGTERM to the
supervisor hands that tmpfs back, and a new mount takes over all that it knew.

` + optionHelp,
		Example: "  shmgc mount -o collect=crashed,dry_run\n  shmgc mount -o remount,nodry_run\n  shmgc mount /mnt/shm -o size=2G,keep='index-*'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if mkdir {
				_ = os.MkdirAll(dirArg(args), 0o755) // it may be a dead mount, or else mounting says what is wrong
			}
			return mount(dirArg(args), options, foreground)
		},
	}
	cmd.Flags().StringArrayVarP(&options, "options", "o", nil, "mount options; may repeat")
	cmd.Flags().BoolVarP(&foreground, "foreground", "f", false, "stay in front and log to stderr")
	cmd.Flags().BoolVar(&mkdir, "mkdir", false, "make DIR if it is missing")
	markAdvanced(cmd, "mkdir")
	return cmd
}

func mount(dir string, options []string, foreground bool) error {
	config, err := mountopts.Parse(options...)
	switch {
	case err != nil:
		return usage(err)
	case config.Remount:
		warn(config.Warnings())
		return control.Reconfigure(dir, options...)
	}
	if err := startDaemon(dir, config, foreground); err != nil {
		return fmt.Errorf("mount %s: %w", text.Escape(dir), err)
	}
	return nil
}

// startDaemon returns once the daemon serves, or in the foreground once it has ended.
func startDaemon(dir string, config mountopts.Config, foreground bool) error {
	warn(config.Warnings())
	if foreground {
		log, err := supervisor.OpenLog(config, os.Stderr)
		if err != nil {
			return err
		}
		return supervisor.Serve(dir, config, log, func([]string) {})
	}
	warnings, err := supervisor.Detach(dir, config)
	warn(warnings)
	return err
}

func warn(warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, "shmgc: warning:", warning)
	}
}

// mountHelper is the program under the name mount.fuse.shmgc, as mount(8) calls it.
func mountHelper(args []string) error {
	flags := pflag.NewFlagSet("mount.fuse.shmgc", pflag.ContinueOnError)
	options := flags.StringArrayP("options", "o", nil, "mount options")
	fake := flags.BoolP("fake", "f", false, "only check the options")
	namespace := flags.StringP("namespace", "N", "", "not supported")
	flags.StringP("types", "t", "", "ignored")
	for name, letter := range map[string]string{"sloppy": "s", "no-mtab": "n", "verbose": "v"} {
		flags.BoolP(name, letter, false, "ignored")
	}
	switch err := flags.Parse(args); {
	case err != nil:
		return usage(err)
	case flags.NArg() != 2:
		return usage(errors.New("expected SOURCE DIR [-o OPTS], as in: mount -t fuse.shmgc shmgc /dev/shm"))
	case *namespace != "":
		return usage(errors.New("-N is not supported; enter the namespace with nsenter instead"))
	case *fake:
		config, err := mountopts.Parse(*options...)
		if err != nil {
			return usage(err)
		}
		warn(config.Warnings())
		return nil
	}
	if calledForAll() && isMounted(flags.Arg(1)) {
		return nil
	}
	return mount(flags.Arg(1), *options, false)
}

// calledForAll reports whether the parent is mount -a. That skips what is mounted
// already, but does not recognise a mount whose root is link.Top.
func calledForAll() bool {
	cmdline, _ := os.ReadFile(proc.Path(os.Getppid(), "cmdline")) // or else it is not
	return regexp.MustCompile(`\x00(--all|-[A-Za-z]*a[A-Za-z]*)\x00`).Match(cmdline)
}

func isMounted(dir string) bool {
	place, err := mounts.At(dir)
	return err == nil && place.Top && place.Mount.FSType == control.FSType && control.Ping(dir) == nil
}
