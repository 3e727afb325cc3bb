package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"shmgc/internal/control"
)

func init() {
	commands = append(commands,
		func() *cobra.Command { return pinCommand("pin", "Exempt files or segments from collection", true) },
		func() *cobra.Command { return pinCommand("unpin", "Undo shmgc pin", false) })
}

func pinCommand(name, short string, on bool) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   name + " PATH|sysv:ID...",
		Short: short,
		Long: short + `.

A pinned file stays whoever dies, and so does everything below a pinned
directory. sysv:ID names a segment by the id that ipcs -m shows. Only root and
the owner may pin or unpin. A pin lasts as long as the mount.`,
		Example: "  shmgc " + name + " /dev/shm/index sysv:32769",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			ids := make([]int, len(args))
			for i, arg := range args {
				digits, isSegment := strings.CutPrefix(arg, "sysv:")
				id, err := strconv.ParseUint(digits, 10, 31)
				ids[i] = -1
				if isSegment && err != nil {
					return usage(fmt.Errorf("%q is not a segment; write its decimal id from ipcs -m, like sysv:32769", arg))
				} else if isSegment {
					ids[i] = int(id)
				}
			}
			var failed error
			for i, arg := range args {
				if ids[i] >= 0 {
					failed = errors.Join(failed, control.PinSegment(cmp.Or(dir, os.Getenv("SHMGC_DIR"), defaultDir), ids[i], on))
				} else {
					failed = errors.Join(failed, control.Pin(arg, on))
				}
			}
			return failed
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the mount that tracks the segments (default $SHMGC_DIR, or /dev/shm)")
	return cmd
}
