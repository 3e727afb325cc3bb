package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"shmgc/internal/control"
)

func init() {
	commands = append(commands,
		func() *cobra.Command { return pinCommand("pin", "Exempt files or segments from collection", true) },
		func() *cobra.Command { return pinCommand("unpin", "Undo shmgc pin", false) })
}

func pinCommand(name, short string, on bool) *cobra.Command {
	var dir, while string
	cmd := &cobra.Command{
		Use:   name + " PATH|sysv:ID...",
		Short: short,
		Long: short + `.

A pinned file stays whoever dies, and so does everything below a pinned
directory. sysv:ID names a segment by the id that ipcs -m shows, and sysv:ID@NS
one in another IPC namespace, as shmgc ls shows it. Only root and the owner may
pin or unpin. A pin lasts as long as the daemon, or with pin --while until a
process dies.`,
		Example: "  shmgc " + name + " /dev/shm/index sysv:32769",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			segments := make([]*control.Order, len(args))
			for i, arg := range args {
				segment, err := parseSegment(arg)
				if err != nil {
					return usage(err)
				}
				segments[i] = segment
			}
			var process *int
			if cmd.Flags().Changed("while") {
				pidfd, err := openProcess(while)
				if err != nil {
					return fmt.Errorf("--while: %w", err)
				}
				process = &pidfd
			}
			var failed error
			for i, arg := range args {
				switch {
				case segments[i] != nil:
					segments[i].Process, segments[i].Unpin = process, !on
					failed = errors.Join(failed, pinSegment(dir, *segments[i]))
				case process != nil:
					failed = errors.Join(failed, control.PinWhile(arg, *process))
				default:
					failed = errors.Join(failed, control.Pin(arg, on))
				}
			}
			return failed
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "a directory of the daemon that tracks the segments (default $SHMGC_DIR, or /dev/shm)")
	if on {
		cmd.Flags().StringVar(&while, "while", "", "pin only until the process with this `PID` dies")
		cmd.Example += "\n  shmgc pin --while $$ /dev/shm/staged"
	}
	return cmd
}

// parseSegment returns nil for an argument that is a path.
func parseSegment(arg string) (*control.Order, error) {
	rest, isSegment := strings.CutPrefix(arg, "sysv:")
	if !isSegment {
		return nil, nil
	}
	digits, namespace, hasNamespace := strings.Cut(rest, "@")
	id, err := strconv.ParseUint(digits, 10, 31)
	order := &control.Order{Segment: int(id)}
	if err == nil && hasNamespace {
		order.Namespace, err = strconv.ParseUint(namespace, 10, 64)
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a segment; write its decimal id from ipcs -m, like sysv:32769", arg)
	}
	return order, nil
}

func pinSegment(dir string, order control.Order) error {
	dir = cmp.Or(dir, os.Getenv("SHMGC_DIR"))
	if order.Namespace == 0 && order.Process == nil { // which every release can do
		return control.PinSegment(cmp.Or(dir, defaultDir), order.Segment, !order.Unpin)
	}
	return control.PinNamedSegment(orWidest(dir), order)
}

// orWidest returns dir, or without one what shmgc ls would show.
func orWidest(dir string) string {
	if dir == "" {
		return control.Widen(defaultDir)
	}
	return dir
}

// openProcess returns a pidfd of the living process whose pid is text.
func openProcess(text string) (int, error) {
	pid, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil || pid == 0 {
		return -1, usage(fmt.Errorf("%q is not a pid; give one number, such as $$", text))
	}
	pidfd, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return -1, fmt.Errorf("there is no process %d (%w)", pid, err)
	}
	return pidfd, nil
}
