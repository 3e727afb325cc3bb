package core_test

import (
	"os"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"

	. "shmgc/tests/harness"
)

func TestPosix(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount("unlink=strict")
		for name, test := range posixtest.All {
			if name == "FcntlFlockLocksFile" { // expects a process to conflict with itself, and fails on tmpfs too
				continue
			}
			e.Must(os.Mkdir(Path(name), 0o755))
			e.T.Run(name, func(t *testing.T) { test(t, Path(name)) })
		}
	})
}
