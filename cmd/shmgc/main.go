// Command shmgc mounts and inspects a /dev/shm that collects what dead
// processes leave behind.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"shmgc/internal/control"
)

const defaultDir = "/dev/shm"

// commands holds a constructor for each command; each file adds its own.
var commands []func() *cobra.Command

// stages are the roles in which shmgc starts itself, by first argument. They
// skip the command line parser.
var stages = map[string]func(args []string) error{}

// exitError ends the program with a chosen code. A nil err prints nothing.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }
func (e exitError) Unwrap() error { return e.err }

// usage marks err as a mistake on the command line.
func usage(err error) error { return exitError{2, err} }

func main() {
	err := execute(os.Args)
	if err == nil {
		return
	}
	exit := exitError{1, err}
	errors.As(err, &exit)
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, "shmgc:", err)
	}
	os.Exit(exit.code)
}

func execute(argv []string) error {
	if len(argv) > 1 && stages[argv[1]] != nil {
		return stages[argv[1]](argv[2:])
	}
	if strings.HasPrefix(filepath.Base(argv[0]), "mount.") {
		return mountHelper(argv[1:])
	}
	root := newRoot()
	root.SetArgs(argv[1:])
	// Whatever fails before a command's own code runs is a usage error.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }
	cmd, err := root.ExecuteC()
	if err != nil && !started && !errors.As(err, new(exitError)) {
		return usage(fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath()))
	}
	return err
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "shmgc",
		Short:         "A /dev/shm that collects what dead processes leave behind",
		Long:          rootHelp,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	for _, command := range commands {
		root.AddCommand(command())
	}
	// Cobra's own command answers an unknown shell with its help, and exit code 0.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Run = func(cmd *cobra.Command, _ []string) { _ = cmd.Help() }
	}
	orderHelp(root)
	fitHelp(root)
	return root
}

// shownDir returns what ls, status, events and summary are to show. Without an argument,
// that is everything that shmgc watch --all has, if it runs.
func shownDir(args []string, all bool) (string, error) {
	switch {
	case all && len(args) > 0:
		return "", usage(errors.New("--all takes no directory; give one or the other"))
	case all:
		return control.Everywhere, nil
	case len(args) > 0:
		return dirArg(args), nil
	}
	return control.Widen(defaultDir), nil
}

const allHelp = "everything that shmgc watch --all has"

// dirArg returns the optional DIR argument of a command.
func dirArg(args []string) string {
	if len(args) == 0 {
		return defaultDir
	}
	if args[0] == control.Everywhere { // an unset variable in a script must not mean that
		return "''"
	}
	return args[0]
}
