package cli_test

import (
	"os"
	"testing"

	. "shmgc/tests/harness"
)

func TestDoctorTellsAPlainUserWhatRunDoes(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		e.Sh("mount --bind /dev/null /dev/fuse; mkdir alone; cp " + Shmgc + " alone")
		says := func(shmgc string, parts ...string) {
			e.Helper()
			e.Contains(e.Try(Command(Alice, shmgc, "doctor", "--json")).Out, parts...)
		}
		says(Shmgc, `"check":"shim","status":"ok"`, "collected while it runs", `"command":"shmgc run -- bash"`)
		says("alone/shmgc", `"check":"shim","status":"warn"`, "All of it is freed when the job ends", `"command":"shmgc run -- bash"`)

		e.Must(os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0)) // of the test's own user namespace
		says(Shmgc, `"check":"userns","status":"warn"`, "Others can use shmgc run --in-place")
		says("alone/shmgc", "No command suits this host yet")
		e.Equal("the advice", advised(e, Alice), "shmgc run --in-place -- bash")
	}, UserNS)
}
