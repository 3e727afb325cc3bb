package cli_test

import (
	"testing"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func TestStatusSaysWhichUsersTakeTheMost(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.NeedRoot()
		e.Mount()
		e.Output(Command(Alice, "fallocate", "-l", "8192", Path("alices")))
		e.Output(Command(Bob, "sh", "-ec", "cd /dev/shm; mkdir d; fallocate -l 8192 d/a; fallocate -l 4096 b; ln b c"))
		alice := control.User{UID: Alice, Files: control.Usage{Count: 1, Bytes: 8192}}
		bob := control.User{UID: Bob, Files: control.Usage{Count: 2, Bytes: 12288}}
		e.Equal("users", e.Status().Users, []control.User{bob, alice})
		e.Contains(e.Run(Shmgc, "status"), "\nusers ", ": 2 files (12 KiB)\n")
		var status control.Status
		e.JSON(Alice, &status, "status")
		e.Equal("what a user sees", status.Users, []control.User{alice})
		e.Fails(Command(0, Shmgc, "ls", "--where", "*"), 1, "watch --all is not running", "name its directory")
	}, Cached)
}
