// Package checked holds what only a test build does. Such a build checks every
// invariant after each operation, and can be made to crash at a chosen point.
package checked

import (
	"os"

	"golang.org/x/sys/unix"
)

// CrashVariable names the environment variable that chooses a crash point.
const CrashVariable = "SHMGC_CRASH_AT"

// The crash points.
const (
	BeforeCommit = "commit" // the store has changed, and the journal does not say so
	BeforeReply  = "reply"  // the journal says so, and the client has not been told
)

// CrashAt kills this process if point was chosen.
func CrashAt(point string) {
	if Enabled && os.Getenv(CrashVariable) == point {
		_ = unix.Kill(os.Getpid(), unix.SIGKILL) // one may always signal oneself
		select {}
	}
}
