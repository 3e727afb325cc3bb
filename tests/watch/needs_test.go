package watch_test

import (
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

func without(capabilities string, args ...string) []string {
	return append([]string{"setpriv", "--bounding-set", capabilities, "--inh-caps", "-all", Shmgc}, args...)
}

func TestMissingCapabilityIsNamed(t *testing.T) {
	Isolated(t, func(e *Env) {
		for _, name := range []string{"sys_admin", "sys_ptrace", "sys_chroot", "lease", "dac_read_search"} {
			e.Fails(Command(0, without("-"+name, "watch", "--all")...), 1, "lacks CAP_"+strings.ToUpper(name)+";")
		}
		e.Fails(Command(0, without("-lease,-sys_ptrace", "watch")...), 1, "lacks CAP_SYS_PTRACE, CAP_LEASE;")
		e.Equal("daemons", len(Daemons()), 0)
	})
}

func TestTheNamedCapabilitiesSuffice(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Run(without("-all,+sys_admin,+sys_ptrace,+sys_chroot,+lease,+dac_read_search", "watch", "--all", "-o", Quick+",collect=dead,holders=opener")...)
		c := watchedContainer(e, "app")
		c.Do("become", Alice)
		maker := c.Fork()
		maker.Make("file", 4096)
		watched(e)
		maker.Kill()
		c.collected("file")
		e.Contains(e.Run(Shmgc, "status"), "CAP_DAC_OVERRIDE", "CAP_IPC_OWNER")
	})
}
