package main

import (
	"os"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/demo"
	"shmgc/internal/cli/view"
)

func init() {
	commands = append(commands, demoCommand)
	stages[demo.Stage] = demo.Play
}

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Interrupt a job again and again, on tmpfs and on shmgc, and count what is left",
		Long: `Interrupt the same small job again and again, on tmpfs and on shmgc, and show
what each has left. It works in namespaces of its own, so this machine's /dev/shm
and SysV segments are not touched. It exits 0 only if shmgc left nothing.

The job is a shell script that runs util-linux's fallocate and ipcmk. shmgc works
as it does for shmgc run, so a plain user needs libshmgc.so, and no /dev/fuse.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return demo.Show(os.Stdout, view.Of(os.Stdout)) },
	}
}
