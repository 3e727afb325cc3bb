package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, statusCommand) }

func statusCommand() *cobra.Command {
	var asJSON bool
	var shown scope
	cmd := &cobra.Command{
		Use:   "status [DIR]",
		Short: "Show the options in force, who takes the space, and who has leaked most",
		Long: `Show the options in force at DIR (default /dev/shm), the space in use, the users
and containers that take the most, and the programs that have leaked most. A
user sees only their own use and leaks.

` + whereHelp + ` It takes root. The sums are then
those of what is chosen, and each tmpfs is shown with its options.`,
		Example: "  shmgc status --where 'prod/*'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := shown.read(args); err != nil {
				return err
			}
			status, err := shown.status()
			if err == nil {
				err = checkNarrowed(&shown, status)
			}
			if err != nil {
				return err
			} else if asJSON {
				return view.JSON(os.Stdout, status)
			}
			var page bytes.Buffer
			view.Of(os.Stdout).Status(&page, shown.dir, status, time.Now())
			_, err = page.WriteTo(os.Stdout)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	shown.addFlags(cmd.Flags())
	return cmd
}

// checkNarrowed fails unless a status is about what --where chooses.
func checkNarrowed(shown *scope, status control.Status) error {
	switch {
	case !shown.places.IsSet():
		return nil
	case len(status.Where) == 0 && os.Geteuid() != 0:
		return errors.New("status --where takes root; name the container's directory instead, or use ls --where for your own files")
	case len(status.Where) == 0:
		return fmt.Errorf("the daemon is shmgc %s, whose status has no --where; upgrade it with: shmgc reload", status.Version)
	}
	shown.places.Learn(status)
	return shown.checkMatched(false)
}
