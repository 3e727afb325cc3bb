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

const optionHelp = `Options for -o, separated by commas. Put a value that has a comma, a space or
other punctuation in double quotes, as in -o 'keep="a b"':

    grace=2s           how long an orphan stays: a duration, seconds, or never
    holders=family     who else holds a file: opener, family or cgroup
    keep=GLOB          never collect what matches; also keep=sysv:KEY; may repeat
    keep_plain         keep every plain file that is not scratch (nokeep_plain)
    collect=dead       or crashed: keep those, and segments that no crash left
    scratch=GLOB       what matches goes however its users ended; may repeat
    expire=never       or a duration: unused that long, what those two keep goes
    nodefaultkeep      also collect the names on the default keep list
    nodefaultscratch   do not take the names that libraries generate for scratch
    dry_run            report what would be collected, remove nothing (nodry_run)
    guard              refuse a stranger's unlink of a file that is held (noguard)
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
    size= nr_inodes= mode= uid= gid= huge=   as for tmpfs
    context= fscontext= defcontext= rootcontext=   SELinux labels`

func mountCommand() *cobra.Command {
	var options []string
	var foreground, mkdir bool
	cmd := &cobra.Command{
		Use:   "mount [DIR]",
		Short: "Mount shmgc on DIR (default /dev/shm)",
		Long: `Mount shmgc on DIR (default /dev/shm), and return once it serves.

Where DIR is the root of a tmpfs, its files stay visible and unmounting hands it
back. End the mount with umount DIR, or SIGTERM to the supervisor. After SIGTERM,
programs that still have the mount go on being served, and nothing is collected.
A new mount of DIR takes them over, with all holders and pins.

With -o remount, change dry_run, collect, grace, size, keep (nokeep empties the
list) and others on a live mount.

` + optionHelp,
		Example: "  shmgc mount -o dry_run\n  shmgc mount -o remount,nodry_run,grace=5s\n  shmgc mount /mnt/shm -o size=2G,keep='index-*'",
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
