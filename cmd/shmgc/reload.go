package main

import (
	"errors"

	"github.com/spf13/cobra"

	"shmgc/internal/control"
	"shmgc/mountopts"
)

func init() { commands = append(commands, reloadCommand) }

func reloadCommand() *cobra.Command {
	var options []string
	var all bool
	cmd := &cobra.Command{
		Use:   "reload [DIR | --all] [-o OPTS]",
		Short: "Upgrade a running daemon, and replace its options",
		Long: `Have the daemon of DIR (default /dev/shm) start a worker from the program as it
is installed now, and wait until that serves. Programs only wait meanwhile, and
nothing is forgotten. It takes root.

With -o, OPTS become all of its options: one that is not given goes back to its
default. To change some and leave the rest, use -o remount of mount or watch.

It exits 1 if the upgrade is refused, or an option can change only in a restart.`,
		Example: "  shmgc reload\n  shmgc reload -o collect=crashed,keep='index-*'",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := dirArg(args)
			if all && len(args) > 0 {
				return usage(errors.New("--all takes no directory; give one or the other"))
			} else if all {
				dir = control.Everywhere
			}
			status, err := control.GetStatus(dir)
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("options") {
				return control.Upgrade(dir)
			}
			dir = optionsOwner(dir, args)
			if err := status.CheckOwnOptions(dir); err != nil {
				return err
			}
			parse := mountopts.Parse
			if status.Engine == control.EngineWatch {
				parse = mountopts.ParseWatch
			}
			config, err := parse(options...)
			if err != nil {
				return usage(err)
			}
			warn(config.Warnings())
			err = control.Upgrade(dir) // first, since the options may be new ones
			return errors.Join(err, control.ReplaceOptions(dir, config))
		},
	}
	cmd.Flags().StringArrayVarP(&options, "options", "o", nil, "the options from now on; may repeat")
	cmd.Flags().BoolVar(&all, "all", false, "the daemon of shmgc watch --all")
	return cmd
}
