package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, summaryCommand) }

func summaryCommand() *cobra.Command {
	var asJSON bool
	var shown scope
	cmd := &cobra.Command{
		Use:   "summary [DIR]",
		Short: "Sum up a dry run: what would have gone, and what was missed",
		Long: `Sum up what dry_run has reported at DIR (default /dev/shm) since the daemon
started, by program, owner and pattern of names.

First comes what somebody opened after it would have gone. That is the sign of a
mistake, so each has what would prevent it: a command, and under shmgc watch --all
also the annotation shmgc/watch or the SHMGC_WATCH for that workload alone.

Root sees everything, and a user what concerns their own files.

` + whereHelp,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := shown.read(args); err != nil {
				return err
			}
			status, err := shown.status()
			if err != nil {
				return err
			}
			groups, err := chosenGroups(&shown, status)
			if err != nil {
				return err
			}
			review := view.ReviewOf(groups, status)
			if asJSON {
				return view.JSON(os.Stdout, review)
			}
			var page bytes.Buffer
			view.Of(os.Stdout).Summary(&page, review, remountCommand(shown.dir, status), time.Now())
			_, err = page.WriteTo(os.Stdout)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	shown.addFlags(cmd.Flags())
	return cmd
}

// chosenGroups returns the rows of the summary that --where chooses.
func chosenGroups(shown *scope, status control.Status) ([]control.Group, error) {
	groups, err := control.Summary(shown.dir, status)
	if err != nil {
		return nil, err
	}
	shown.noteUnwatched(status)
	if shown.places.IsSet() && slices.ContainsFunc(groups, func(g control.Group) bool { return g.Folded && g.Label() == "" }) {
		note("some (others) rows had no room for their containers, and are shown only without --where")
	}
	groups = slices.DeleteFunc(groups, func(g control.Group) bool { return !shown.places.Passes(g.Place) })
	return groups, shown.checkMatched(false)
}

// remountCommand returns the command that changes this daemon's options, up to its -o.
func remountCommand(dir string, status control.Status) []string {
	command := []string{"shmgc", "mount"}
	if status.Engine == control.EngineWatch {
		command = []string{"shmgc", "watch"}
	}
	if status.All {
		return append(command, "--all")
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	if dir == defaultDir {
		return command
	}
	return append(command, view.ShellWord(dir))
}
