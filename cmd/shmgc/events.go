package main

import (
	"bytes"
	"os"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, eventsCommand) }

// followEvery is how often -f asks. Asking, rather than being sent events, means
// that a reader can never hold the daemon up or keep the mount busy.
const followEvery = 100 * time.Millisecond

func eventsCommand() *cobra.Command {
	var asJSON, follow, all bool
	cmd := &cobra.Command{
		Use:   "events [DIR]",
		Short: "Show what was removed, who made it and who died",
		Long: `Show the recent events of the mount at DIR (default /dev/shm), oldest first:

    collect      removed after its last holder died and its grace had passed
    reclaim      removed during its grace, because its name or space was wanted
    forgive      an unlink of a name that was already gone succeeded
    unlink_held  a program removed a file that another process held
    refuse       guard refused to unlink a file that another process holds
    lost         this many events left the history before they were read

Root sees all events, and a user those of their own files.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := shownDir(args, all)
			if err != nil {
				return err
			}
			for cursor := uint64(0); ; time.Sleep(followEvery) {
				cursor, err = printEvents(dir, cursor, asJSON)
				if err != nil || !follow {
					return err
				}
			}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new events")
	cmd.Flags().BoolVar(&all, "all", false, allHelp)
	return cmd
}

func printEvents(dir string, cursor uint64, asJSON bool) (next uint64, err error) {
	events, next, err := control.Events(dir, cursor)
	if err != nil || len(events) == 0 {
		return next, err
	}
	var out bytes.Buffer
	terminal := view.Of(os.Stdout)
	for _, e := range events {
		if !asJSON {
			terminal.Event(&out, e)
		} else if err := view.JSON(&out, e); err != nil {
			return next, err
		}
	}
	_, err = out.WriteTo(os.Stdout)
	return next, err
}
