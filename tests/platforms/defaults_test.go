//go:build platforms

package platforms_test

import (
	"os"
	"strings"

	. "shmgc/tests/harness"
)

// misreadDefaults shows that no unit runs without options that its file was meant to give.
func (h host) misreadDefaults(e *Env) {
	write := func(text string) {
		for _, file := range []string{"/etc/default/shmgc", "/etc/default/shmgc@app"} {
			e.Must(os.WriteFile(file, []byte(text+"\n"), 0o644))
		}
	}
	refused := func(verb, names, cause string) {
		for unit := range strings.FieldsSeq(names) {
			e.Fails(Command(0, "systemctl", verb, unit), 1)
		}
		e.AwaitText(func() string { return e.Run("journalctl", "-o", "cat", "-t", "shmgc") }, cause)
	}
	options := status(e, Shm).Options
	write("export SHMGC_OPTIONS=dry_run")
	refused("reload", units, "does not know export")
	write("\ufeffSHMGC_OPTIONS=dry_run")
	refused("reload", units, "byte order mark")
	write("SHMGC_OPTIONS=metrics=9477,keep=a* # ours")
	refused("reload", "shmgc shmgc@app", "has a comment")
	write("SHMGC_OPTIONS=")
	refused("reload", "shmgc", "SHMGC_OPTIONS is empty")
	e.Equal("the options", status(e, Shm).Options, options)

	write("SHMGC_OPTS=dry_run")
	refused("restart", units, "no unit reads SHMGC_OPTS")
	e.Sh("systemctl stop " + units + "; rm /etc/default/shmgc*; systemctl reset-failed; systemctl start " + units)
	for _, dir := range served {
		e.Contains(status(e, dir).Options, "collect=crashed")
	}

	setOptions(e, "collect=crashed", "", "")
	e.Sh("systemctl restart " + units)
	h.crash(e, "PrivateDevices")
	h.unharmed(e)
}
