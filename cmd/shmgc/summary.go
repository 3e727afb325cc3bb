package main

import (
	"bytes"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, summaryCommand) }

func summaryCommand() *cobra.Command {
	var asJSON, all bool
	cmd := &cobra.Command{
		Use:   "summary [DIR]",
		Short: "Sum up a dry run: what would have gone, and what was missed",
		Long: `Sum up what dry_run has reported at DIR (default /dev/shm) since the daemon
started, by program, owner and pattern of names.

First comes what somebody opened after it would have gone. That is the sign of a
mistake, so each has the commands that would prevent it.

Root sees everything, and a user what concerns their own files.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := shownDir(args, all)
			if err != nil {
				return err
			}
			groups, status, err := control.Summary(dir)
			if err != nil {
				return err
			}
			review := view.ReviewOf(groups, status)
			if asJSON {
				return view.JSON(os.Stdout, review)
			}
			var page bytes.Buffer
			view.Of(os.Stdout).Summary(&page, review, remountCommand(dir, status), time.Now())
			_, err = page.WriteTo(os.Stdout)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	cmd.Flags().BoolVar(&all, "all", false, allHelp)
	return cmd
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
