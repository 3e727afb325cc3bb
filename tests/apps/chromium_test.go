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

// visitsPage says whether the profile remembers it.
const visitsPage = `<script>
	console.log(localStorage.visited ? "a later visit" : "the first visit");
	localStorage.visited = true;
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
		// Chromium sometimes exits before it has stored the visit, on any filesystem.
		e.Await("the profile remembers a visit", func() bool {
			return strings.Contains(e.Try(Session(Command(0, chromium(e, Scratch+"/profile", "--dump-dom")...))).Err, "a later visit")
		})
		s.start(e)
		script := e.Script("cp -a profile /dev/shm; " + Pause)
		browser := startService(e, chromium(e, Path("profile"))...)
		e.AwaitText(browser.printed, "a later visit")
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
		e.AwaitText(job.printed, "the first visit")
		s.outlastGrace(e)
		e.Equal("its symlinks", e.Sh("find /dev/shm/tmp* -maxdepth 1 -type l | wc -l"), "3\n")
		killSession(e, job.cmd)
		s.leavesNothing(e, "SingletonLock")
	}, crashed)
}
