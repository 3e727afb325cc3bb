//go:build apps

package apps_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

// visitsPage counts its visits in the profile.
const visitsPage = `<script>
	localStorage.visits = Number(localStorage.visits || 0) + 1;
	console.log("visit " + localStorage.visits + ".");
</script>`

// chromium returns the command that shows visitsPage.
func chromium(e *Env, profile string, flags ...string) []string {
	e.Setenv("HOME", Scratch)
	e.Must(os.WriteFile("visits.html", []byte(visitsPage), 0o600))
	return offline(slices.Concat([]string{e.Need("chromium", "chromium"), "--headless", "--no-sandbox", "--disable-gpu",
		"--enable-logging=stderr", "--user-data-dir=" + profile}, flags, []string{"file://" + Scratch + "/visits.html"})...)
}

func TestKilledChromiumKeepsItsWholeProfile(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		e.Contains(e.Try(Session(Command(0, chromium(e, Scratch+"/profile", "--dump-dom")...))).Err, "visit 1.")
		s.start(e)
		script := e.Script("cp -a profile /dev/shm; " + Pause)
		browser := startService(e, chromium(e, Path("profile"))...)
		e.AwaitText(browser.printed, "visit 2.")
		browser.signalGroup(unix.SIGSTOP)
		s.outlastGrace(e)
		// What it had not yet renamed into place is scratch.
		profile := slices.DeleteFunc(namesBelow(e, "profile"), func(name string) bool { return strings.Contains(name, "/.org.chromium.") })
		killSession(e, browser.cmd)
		s.keeps(e, profile...)
		script.Finish()
	})
}

func TestKilledChromiumLeavesNothingOfAThrowawayProfile(t *testing.T) {
	eachPolicy(t, func(e *Env, s setup) {
		s.start(e, "scratch=tmp*")
		const driver = `import subprocess, sys, tempfile
profile = tempfile.mkdtemp(dir="/dev/shm")
subprocess.run([word.replace("PROFILE", profile) for word in sys.argv[1:]])`
		job := startService(e, append([]string{debianPython, "-c", driver}, chromium(e, "PROFILE")...)...)
		e.AwaitText(job.printed, "visit 1.")
		s.outlastGrace(e)
		e.Equal("its symlinks", e.Sh("find /dev/shm/tmp* -maxdepth 1 -type l | wc -l"), "3\n")
		killSession(e, job.cmd)
		s.leavesNothing(e, "SingletonLock")
	}, crashed)
}
