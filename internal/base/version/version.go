// Package version names this build.
package version

import (
	"fmt"
	"runtime/debug"
)

// Version is what packaging/version prints. The Makefile sets it, through the linker.
var Version string

// A build by Go alone knows its commit at most.
func init() {
	if Version != "" {
		return
	}
	Version = "0.1.0+0"
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return
	}
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			Version += fmt.Sprintf(".g%.7s", setting.Value)
		case setting.Key == "vcs.modified" && setting.Value == "true":
			Version += ".dirty"
		}
	}
}
