package view

import (
	"fmt"
	"strconv"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
)

// asking returns where a workload asks for its options, and the lines to paste there.
func asking(of place.Workload, ask control.Ask) (where string, lines []string) {
	switch {
	case of.Pod != "":
		// Go's quoting is also YAML's.
		return "in its pod template", []string{"metadata:", "  annotations:", fmt.Sprintf("    %s: %s", ask.Name, strconv.Quote(ask.Value))}
	case of.Job != "":
		return "in the job's environment", []string{"export " + ask.Name + "=" + ShellWord(ask.Value)}
	case of.Container == "" && of.Unit != "":
		assignment := strconv.Quote(ask.Name + "=" + strings.ReplaceAll(ask.Value, "%", "%%"))
		return "with systemctl edit " + ShellWord(of.Unit), []string{"[Service]", "Environment=" + assignment}
	}
	return "in its environment, as with docker run -e", []string{ask.Name + "=" + ShellWord(ask.Value)}
}
