package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"shmgc/internal/base/version"
)

func init() {
	commands = append(commands, versionCommand)
	stages["--version"] = printVersion // cobra's own flag words it differently, and a template for that adds 2 MB
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version and the commit, as --version does",
		Args:  cobra.NoArgs,
		RunE:  func(_ *cobra.Command, args []string) error { return printVersion(args) },
	}
}

func printVersion([]string) error {
	_, err := fmt.Println("shmgc", version.Version)
	return err
}
