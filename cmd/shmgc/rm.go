package main

import (
	"errors"

	"github.com/spf13/cobra"

	"shmgc/internal/control"
)

func init() { commands = append(commands, rmCommand) }

func rmCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rm PATH...",
		Short: "Remove files on purpose, even if guard protects them",
		Long: `Remove files although a living process holds them, which the option guard refuses
to rm(1). Only root and a file's owner may. shmgc events records it.`,
		Example: "  shmgc rm /dev/shm/index",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) (failed error) {
			for _, name := range args {
				failed = errors.Join(failed, control.Remove(name))
			}
			return failed
		},
	}
}
