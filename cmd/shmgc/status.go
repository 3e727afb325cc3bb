package main

import (
	"bytes"
	"os"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, statusCommand) }

func statusCommand() *cobra.Command {
	var asJSON, all bool
	cmd := &cobra.Command{
		Use:   "status [DIR]",
		Short: "Show the options in force, the space in use, and who has leaked most",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := shownDir(args, all)
			if err != nil {
				return err
			}
			status, err := control.GetStatus(dir)
			if err != nil {
				return err
			} else if asJSON {
				return view.JSON(os.Stdout, status)
			}
			var page bytes.Buffer
			view.Of(os.Stdout).Status(&page, dir, status, time.Now())
			_, err = page.WriteTo(os.Stdout)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	cmd.Flags().BoolVar(&all, "all", false, allHelp)
	return cmd
}
