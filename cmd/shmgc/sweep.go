package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/base/text"
	"shmgc/internal/cli/filter"
	"shmgc/internal/cli/sweep"
	"shmgc/internal/cli/view"
	"shmgc/internal/control"
	"shmgc/mountopts"
)

func init() { commands = append(commands, sweepCommand) }

func sweepCommand() *cobra.Command {
	var s sweep.Sweep
	var olderThan string
	var keep []string
	var all, asJSON, noDefaultKeep bool
	cmd := &cobra.Command{
		Use:   "sweep [DIR]",
		Short: "Remove old files and SysV segments that no daemon saw being made",
		Long: `Clean the tmpfs at DIR (default /dev/shm) and this IPC namespace's SysV
segments. It only reports unless given --delete. On a shmgc mount or a watched
tmpfs it takes root, and has the daemon remove what is older than that.

It removes a regular file or a segment only if the kernel confirms that nobody
has it open, mapped or attached, it has not been used or changed for
--older-than, and it is not kept. It follows no symlink and crosses no mount.
It leaves alone what a shmgc daemon looks after, and stops if one cannot
be asked.

The files below one top-level directory go together or not at all, and so do
X, X-wal, X-shm and X-journal. Only known scratch goes file by file.

With --empty-dirs it also removes old directories that are empty or become so,
unless a process is in one or has it open, or one is bound or mounted on. That
takes root, in the host's pid namespace.

It cannot know about a living process that has closed its file and will open it
again, as PostgreSQL does. Read the report before you delete.`,
		Example: "  shmgc sweep\n  shmgc sweep --older-than 2d --keep 'PostgreSQL.*' --delete",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := dirArg(args)
			if all && len(args) > 0 {
				return usage(errors.New("--all takes no directory; give one or the other"))
			} else if all {
				dir = control.Everywhere
			}
			now := time.Now()
			age, err := filter.Age(olderThan, now)
			if err != nil {
				return usage(fmt.Errorf("--older-than: %w", err))
			}
			for i := range keep {
				keep[i] = `keep="` + keep[i] + `"`
			}
			config, err := mountopts.Parse(keep...)
			if err != nil {
				return usage(err)
			}
			doubts := config.Warnings()
			if s.Delete && len(doubts) > 0 {
				return usage(fmt.Errorf("nothing is removed: %s (a character that is meant can stand alone in brackets, as in [.])", doubts[0]))
			}
			warn(doubts)
			s.Before, s.Keep, s.KeepKeys, s.DefaultKeep = now.Add(-age), config.Keep, config.KeepKeys, !noDefaultKeep
			s.DaemonDir = os.Getenv("SHMGC_DIR")
			stop := showProgress(&s)
			findings, err := s.Run(dir)
			stop()
			if err != nil {
				return err
			}
			return report(findings, s.Delete, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&s.Delete, "delete", false, "remove what would otherwise only be reported")
	flags.StringVar(&olderThan, "older-than", "1h", "leave what was used more recently: 90m, 2d, yesterday")
	flags.StringArrayVar(&keep, "keep", nil, "leave what matches a glob, or sysv:KEY; may repeat")
	flags.BoolVar(&noDefaultKeep, "no-default-keep", false, "also sweep the names on the default keep list")
	flags.BoolVar(&s.EmptyDirs, "empty-dirs", false, "also remove old empty directories")
	flags.BoolVar(&s.NoSysV, "no-sysv", false, "leave SysV segments alone")
	flags.BoolVar(&all, "all", false, "sweep every tmpfs that shmgc watch --all has")
	flags.BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

// showProgress counts on stderr once a sweep has taken a second, until stop.
func showProgress(s *sweep.Sweep) (stop func()) {
	start, end := "", "\n"
	if view.Of(os.Stderr).Columns > 0 {
		start, end = "\r\x1b[K", ""
	}
	done := make(chan string) // what erases the count
	go func() {
		for tick, erase := time.Tick(time.Second), ""; ; erase = start {
			select {
			case <-tick:
				fmt.Fprintf(os.Stderr, "%sshmgc: looked at %d so far%s", start, s.Seen.Load(), end)
			case done <- erase:
				return
			}
		}
	}()
	return func() { fmt.Fprint(os.Stderr, <-done) }
}

func report(findings []*sweep.Finding, deleting, asJSON bool) error {
	slices.SortStableFunc(findings, func(a, b *sweep.Finding) int { return cmp.Compare(b.Size, a.Size) })
	var files, segments control.Usage
	var failed, directories int
	entries := make([]control.Entry, len(findings))
	for i, f := range findings {
		f.Holders = []control.Process{}
		entries[i] = f.Entry
		switch {
		case f.Failed:
			failed++
		case f.State == control.StateOrphan && f.Type == "directory":
			directories++
		case f.State == control.StateOrphan && f.Kind == control.KindFile:
			files.Add(f.Allocated)
		case f.State == control.StateOrphan:
			segments.Add(f.Allocated)
		}
	}
	out, terminal := bufio.NewWriterSize(os.Stdout, 64<<10), view.Of(os.Stdout)
	if asJSON {
		if err := view.JSON(out, append([]*sweep.Finding{}, findings...)); err != nil {
			return err
		}
		fmt.Fprintln(os.Stderr, "shmgc: note:", sweep.Caveat)
	} else {
		terminal.List(out, slices.Values(entries), time.Now())
		summary := "Would remove %s and leave %d; add --delete to do it."
		if deleting {
			summary = "Removed %s and left %d."
		}
		amount := view.Amount(files, segments)
		if directories > 0 {
			amount += " and " + text.Count(directories, "empty directory") + ","
		}
		fmt.Fprintln(out, terminal.Wrap(fmt.Sprintf(summary, amount, len(findings)-int(files.Count+segments.Count)-directories), 0))
		fmt.Fprintln(out, terminal.Wrap("Note: "+sweep.Caveat+".", 0))
	}
	if err := out.Flush(); err != nil || failed == 0 || !deleting {
		return err
	}
	return fmt.Errorf("%s could not be read or removed; the report says why", text.Count(failed, "name"))
}
