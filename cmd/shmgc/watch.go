package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/mountopts"
)

func init() { commands = append(commands, watchCommand) }

func watchCommand() *cobra.Command {
	var options []string
	var foreground, all, stop, replace, standby bool
	cmd := &cobra.Command{
		Use:   "watch [DIR | --all]",
		Short: "Collect on a tmpfs that stays a tmpfs, or in every container",
		Long: `Apply shmgc's rule to the tmpfs at DIR (default /dev/shm), and return once it is
watched. It stays a tmpfs, so this suits any glibc and Linux 5.14 or later, and
no program notices if the daemon stops. Only a program that has libshmgc.so
preloaded has its unlinks forgiven, and gets its name back if it restarts within
the grace. It takes root.

By default it removes only libraries' scratch, and the segments that crashes
leave. Plain files stay.

With --all, watch every tmpfs that some process has as its /dev/shm, now or
later. A container sets SHMGC_WATCH in its environment, or a pod the annotation
shmgc/watch: to off, to on, or to options for its own tmpfs, as in keep=cache*.
Those are collect= grace= expire= keep= scratch= keep_plain and dry_run.

Options for -o, separated by commas:

` + keepingHelp + `
    only=GLOB          with --all, only where a part of the cgroup path matches
    except=GLOB        with --all, not where one does; both may repeat
    opt_in             with --all, only where a container says on or gives options

Advanced options:

    collect=crashed    or dead: also remove plain files, and what exits leave
    sysv=all           or off: whether to scan for SysV segments
    holders= keep_plain scratch= nodefaultkeep nodefaultscratch metrics= log=
    log_format=        as for shmgc mount
    noonly noexcept noopt_in
                       with remount, undo those`,
		Example: "  shmgc watch -o dry_run\n  shmgc watch --all -o only='kubepods*'\n  shmgc watch --all --replace\n  shmgc watch --stop --all",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir, name := dirArg(args), text.Escape(dirArg(args))
			if all {
				dir, name = control.Everywhere, "--all"
			}
			config, err := mountopts.ParseWatch(options...)
			switch {
			case all && len(args) > 0:
				return usage(errors.New("--all takes no directory; give one or the other"))
			case stop && (len(options) > 0 || foreground || replace):
				return usage(errors.New("--stop takes no options"))
			case standby && !foreground:
				return usage(errors.New("--standby keeps this process running, and needs --foreground"))
			case err != nil:
				return usage(err)
			case replace && config.Remount:
				return usage(errors.New("--replace sets all options and remount changes some; give one or the other"))
			case !all && len(config.Only)+len(config.Except) > 0:
				return usage(errors.New("only= and except= choose among containers, and need --all"))
			case !all && config.OptIn:
				return usage(errors.New("opt_in leaves the choice to each container, and needs --all"))
			case all && config.SysV == "shim":
				return usage(errors.New("sysv=shim is for one directory; with --all use sysv=all or off"))
			case stop:
				return control.StopWatcher(dir)
			case config.Remount:
				warn(config.Warnings())
				return control.Reconfigure(optionsOwner(dir, args), options...)
			}
			if replace && len(options) == 0 && os.Geteuid() == 0 {
				if config, err = runningOptions(dir); err != nil {
					return fmt.Errorf("watch %s: ask the running watcher for its options: %w; give them with -o", name, err)
				}
			}
			config.Replace = replace
			signals := make(chan os.Signal, 1)
			if standby {
				signal.Notify(signals, unix.SIGTERM, unix.SIGINT)
			}
			if err := startDaemon(dir, config, foreground); err != nil {
				return fmt.Errorf("watch %s: %w", name, err)
			}
			if standby {
				standBy(dir, signals)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&options, "options", "o", nil, "options; may repeat")
	flags.BoolVarP(&foreground, "foreground", "f", false, "stay in front and log to stderr")
	flags.BoolVar(&all, "all", false, "every /dev/shm of every container and sandbox")
	flags.BoolVar(&stop, "stop", false, "end the watcher")
	flags.BoolVar(&replace, "replace", false, "take over from the running watcher, if any, with all that it knows; without -o its options stay")
	flags.BoolVar(&standby, "standby", false, "with -f: once replaced, exit only when the successor has ended")
	markAdvanced(cmd, "replace", "standby")
	return cmd
}

// runningOptions returns those of the watcher of dir, or without one the defaults.
func runningOptions(dir string) (mountopts.Config, error) {
	status, err := control.GetStatus(dir)
	switch {
	case err == nil && status.Engine == control.EngineWatch && status.All == (dir == control.Everywhere):
		return mountopts.ParseFor(true, status.Options)
	case err == nil, errors.Is(err, control.ErrNotMount), errors.Is(err, control.ErrNoWatcher):
		return mountopts.ParseWatch()
	}
	return mountopts.Config{}, err
}

// standBy returns once dir has no watcher, or at a signal. It is for a process
// that would be started again if it exited, and then take over from its successor.
func standBy(dir string, signals <-chan os.Signal) {
	unwatched := make(chan struct{})
	go func() {
		for control.Ping(dir) == nil {
			time.Sleep(time.Second)
		}
		close(unwatched)
	}()
	select {
	case <-signals:
	case <-unwatched:
	}
}

// optionsOwner returns dir, or Everywhere if none was named and shmgc watch --all has the default.
func optionsOwner(dir string, args []string) string {
	if len(args) > 0 {
		return dir
	}
	if status, err := control.GetStatus(dir); err == nil && status.All {
		return control.Everywhere
	}
	return dir
}
