package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"shmgc/internal/cli/defaults"
)

func init() { stages["__check-defaults"] = checkDefaults }

// checkDefaults runs before a systemd unit starts or reloads. args are the unit's
// EnvironmentFile and, if having none would mean collect=dead, its options.
func checkDefaults(args []string) error {
	if len(args) == 0 {
		return usage(errors.New("expected FILE [OPTIONS]"))
	}
	file := args[0]
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	variables := []string{"SHMGC_OPTIONS"}
	if !strings.Contains(file, "@") {
		variables = append(variables, "SHMGC_WATCH_OPTIONS")
	}
	if err := defaults.Check(string(text), variables...); err != nil {
		return usage(fmt.Errorf("%s: %w", file, err))
	}
	if len(args) > 1 && strings.Trim(args[1], ", \t\r\n") == "" {
		return usage(fmt.Errorf("%s: SHMGC_OPTIONS is empty; set it to collect=crashed, or to collect=dead", file))
	}
	return nil
}
