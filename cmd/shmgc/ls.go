package main

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, lsCommand) }

func lsCommand() *cobra.Command {
	var asJSON, watch, all bool
	cmd := &cobra.Command{
		Use:   "ls [DIR]",
		Short: "List files and segments, who holds them, and why they are still there",
		Long: `List every file below DIR (default /dev/shm) and every tracked SysV segment,
largest first. Each is in one of three states:

    held    a holder is alive, or the kernel says it is still open or mapped
    orphan  nobody needs it, and it is waiting out its grace
    kept    it stays whoever dies; WHY gives the reason

Only root and a file's owner see its holders.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := shownDir(args, all)
			if err != nil {
				return err
			}
			for ; ; time.Sleep(time.Second) {
				if err := list(dir, asJSON, watch); err != nil || !watch {
					return err
				}
			}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "redraw every second")
	cmd.Flags().BoolVar(&all, "all", false, allHelp)
	return cmd
}

func list(dir string, asJSON, redraw bool) error {
	entries, err := control.List(dir)
	if err != nil {
		return err
	}
	view.Sort(entries)
	if asJSON {
		return view.JSON(os.Stdout, entries)
	}
	var table bytes.Buffer
	terminal := view.Of(os.Stdout)
	terminal.List(&table, entries, time.Now())
	if redraw {
		_, err = fmt.Print(terminal.Screen(time.Now().Format(time.TimeOnly) + "  " + view.Total(entries) + "\n" + table.String()))
	} else {
		_, err = fmt.Println(table.String() + view.Total(entries))
	}
	return err
}
