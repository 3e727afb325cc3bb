package core_test

import (
	"os"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestPosix(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("unlink=strict")
		xattrs := unix.Setxattr(Scratch, "user.probe", nil, 0) == nil // tmpfs has them from Linux 6.6
		for name, test := range posixtest.All {
			// The first expects a process to conflict with itself, and fails on tmpfs too.
			if name == "FcntlFlockLocksFile" || strings.Contains(strings.ToLower(name), "xattr") && !xattrs {
				continue
			}
			e.Must(os.Mkdir(Path(name), 0o755))
			e.TB.(*testing.T).Run(name, func(t *testing.T) { test(t, Path(name)) })
		}
	})
}
