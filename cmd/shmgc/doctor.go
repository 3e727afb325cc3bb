package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"shmgc/internal/cli/doctor"
	"shmgc/internal/cli/view"
)

func init() { commands = append(commands, doctorCommand) }

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [DIR]",
		Short: "Check what this host gives shmgc, and say how to fix what it does not",
		Long: `Check the kernel, /dev/fuse, passthrough, user namespaces, glibc, cgroup v2,
logind's RemoveIPC, the limit on open files, exit statuses, leases, SELinux, and
the mount at DIR (default /dev/shm). It ends with the command that suits this
host and this user. It changes nothing, and exits 1 if a mount could not work.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			findings := doctor.Examine(dirArg(args))
			if !asJSON {
				printFindings(findings)
			} else if err := view.JSON(os.Stdout, findings); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fail }) {
				return exitError{code: 1}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func printFindings(findings []doctor.Finding) {
	const indent = 19
	t := view.Of(os.Stdout)
	colours := map[string]view.Colour{doctor.OK: view.Green, doctor.Warn: view.Yellow, doctor.Fail: view.Red}
	checks, advice := findings[:len(findings)-1], findings[len(findings)-1]
	for _, f := range checks {
		fmt.Printf("%s  %-11s  %s\n", t.Paint(colours[f.Status], fmt.Sprintf("%-4s", f.Status)), f.Check, t.Wrap(f.Found, indent))
		fmt.Printf("%*s%s\n", indent, "", t.Paint(view.Dim, t.Wrap(f.Meaning, indent)))
		if f.Fix != "" {
			fmt.Printf("%*s%s\n", indent, "", t.Wrap("Fix: "+f.Fix, indent))
		}
	}
	fmt.Printf("\n%s\n", t.Wrap(advice.Found+". "+advice.Meaning, 0))
	if advice.Command != "" { // on one line, to be pasted
		fmt.Printf("\n    %s\n", t.Paint(view.Bold, advice.Command))
	}
}
