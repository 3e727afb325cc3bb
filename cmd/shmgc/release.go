package main

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/control"
)

func init() { commands = append(commands, releaseCommand) }

func releaseCommand() *cobra.Command {
	var dir, owner, reference string
	cmd := &cobra.Command{
		Use:   "release PID",
		Short: "End the holds of a process that lives on",
		Long: `End the holds of a living process, as if it had been killed. This is for a
service that writes files for others and never reads them, as slurmd does for
sbcast. Other holders, pins and the options that keep files still count, and a
file that is open or mapped stays. It takes root.`,
		Example: "  shmgc release --user alice \"$(pidof -s slurmd)\"",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var only *uint32
			if cmd.Flags().Changed("user") {
				uid, err := lookUpUser(owner)
				if err != nil {
					return usage(fmt.Errorf("--user: %w; give a name or a number", err))
				}
				only = &uid
			}
			var before time.Time
			if cmd.Flags().Changed("before") {
				info, err := os.Stat(reference)
				if err != nil {
					return fmt.Errorf("--before: %w; name a file whose time counts", err)
				}
				before = info.ModTime()
			}
			pidfd, err := openProcess(args[0])
			if err != nil {
				return err
			}
			return control.Release(orWidest(dir), pidfd, only, before)
		},
	}
	cmd.Flags().StringVar(&owner, "user", "", "only on the files and segments of this `USER`")
	cmd.Flags().StringVar(&reference, "before", "", "only on what was last changed before this `FILE` was")
	cmd.Flags().StringVar(&dir, "dir", "", "the mount or watched tmpfs (default /dev/shm)")
	return cmd
}

func lookUpUser(name string) (uint32, error) {
	if found, err := user.Lookup(name); err == nil {
		name = found.Uid
	}
	uid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("there is no user %q", name)
	}
	return uint32(uid), nil
}
