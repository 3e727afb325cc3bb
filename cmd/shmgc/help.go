package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"shmgc/internal/cli/view"
)

const rootHelp = `shmgc removes the shared memory that dead processes leave in /dev/shm.

    shmgc run -- bash                 for one job; needs no root
    shmgc mount -o collect=crashed    for a node
    shmgc watch --all                 for a node and all its containers

shmgc doctor says which of these suits this host.`

// everydayCommands come first in the help. The others are listed as advanced.
var everydayCommands = []string{"demo", "doctor", "events", "ls", "mount", "pin", "run", "status", "summary", "sweep", "unpin", "watch"}

const advancedMark = "advanced"

// markAdvanced has the help list flags that few people need after the others.
func markAdvanced(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cmd.Flags().Lookup(flag).Annotations = map[string][]string{advancedMark: nil}
	}
}

// orderHelp puts what most people need before what is advanced.
func orderHelp(root *cobra.Command) {
	root.AddGroup(&cobra.Group{ID: "everyday", Title: "Commands:"}, &cobra.Group{ID: advancedMark, Title: "Advanced Commands:"})
	root.SetHelpCommandGroupID(advancedMark)
	for _, cmd := range root.Commands() {
		if cmd.GroupID = advancedMark; slices.Contains(everydayCommands, cmd.Name()) {
			cmd.GroupID = "everyday"
		}
	}
	cobra.AddTemplateFunc("orderedUsages", orderedUsages)
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "orderedUsages .LocalFlags", 1))
}

func orderedUsages(flags *pflag.FlagSet) string {
	var everyday, advanced pflag.FlagSet
	flags.VisitAll(func(flag *pflag.Flag) {
		if _, marked := flag.Annotations[advancedMark]; marked {
			advanced.AddFlag(flag)
		} else {
			everyday.AddFlag(flag)
		}
	})
	if !advanced.HasFlags() {
		return everyday.FlagUsages()
	}
	return everyday.FlagUsages() + "\nAdvanced Flags:\n" + advanced.FlagUsages()
}

// fitHelp has the help of every command fit a terminal of the usual width.
func fitHelp(root *cobra.Command) {
	writeHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		var page strings.Builder
		out := cmd.OutOrStdout()
		cmd.SetOut(&page)
		writeHelp(cmd, args)
		cmd.SetOut(out)
		fmt.Fprint(out, view.Help(page.String()))
	})
}
