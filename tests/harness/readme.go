package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// ReadmeCommands returns the commands that the README shows, without their comments:
// each line of a code block, and each shmgc or make command in the text.
func (e *Env) ReadmeCommands() (commands []string) {
	e.Helper()
	readme, err := os.ReadFile(filepath.Join(Root(), "README.md"))
	e.Must(err)
	shown := regexp.MustCompile("(?s)```\\w*\n(.*?)```|`((?:shmgc|make|sudo|systemctl|kubectl|docker) [^`]*)`|`[^`]*`")
	for _, found := range shown.FindAllStringSubmatch(string(readme), -1) {
		for line := range strings.Lines(found[1] + strings.ReplaceAll(found[2], "\n", " ")) {
			command, _, _ := strings.Cut(line, "#")
			if command = strings.TrimSpace(command); command != "" && !slices.Contains(commands, command) {
				commands = append(commands, command)
			}
		}
	}
	return commands
}
