package watch_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func statusWith(e *Env, args ...string) (status control.Status) {
	e.JSON(0, &status, append([]string{"status"}, args...)...)
	return status
}

// miss has a dry run report a file of the container, and then opens it.
func (c container) miss(name string) {
	before := c.status().Totals.WouldCollect.Count
	c.leak(name)
	c.e.Await(name+" would have gone", func() bool { return c.status().Totals.WouldCollect.Count > before })
	c.Attach(name)
	c.e.Await(name+" is opened again", func() bool { return c.status().Totals.Reopened > before })
}

func TestFleetTwinsStayApart(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		a, b := twins(e)
		a.leak("of-a")
		a.collected("of-a")
		segment := Segment(b.Do("shmget", 0, 8192, unix.IPC_CREAT|0o600))
		e.AwaitText(func() string { return e.Run(Shmgc, "ls", b.shm()) }, segment)
		e.Equal("files of the other", e.Run(Shmgc, "ls", a.shm()), "no files or segments\n")
		e.AwaitText(func() string { return e.Run(Shmgc, "events", a.shm()) }, "[web-0] of-a")
		e.Equal("events of the other", e.Run(Shmgc, "events", b.shm()), "")
		e.Equal("users", [][]control.User{a.status().Users, b.status().Users}, [][]control.User{{}, {{Segments: control.Usage{Count: 1, Bytes: 8192}}}})
		e.Contains(e.Run(Shmgc, "status"), "watched    web-0: 0 B of 64 MiB in use, and 1 segment (8.0 KiB)\n")
	})
}

func TestFleetWhereChoosesPodsAndContainers(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		runtime := startContainerd(e)
		prod, test := runtime.makePod("prod", "web-0", ""), runtime.makePod("test", "web-0", "")
		app, sidecar, other := prod.run("app"), prod.run("sidecar"), test.run("main")
		followed := e.Background(Command(0, Shmgc, "events", "--follow", "--where", "prod/*"))
		app.Make("of-app", 4096)
		sidecar.Make("of-sidecar", 4096)
		other.Make("of-other", 4096)
		names := func(args ...string) string {
			return strings.Join(regexp.MustCompile(`\[\S+\] of-\w+`).FindAllString(e.Run(append([]string{Shmgc}, args...)...), -1), ", ")
		}
		e.AwaitText(func() string { return names("ls") }, "/sidecar]")
		e.Equal("a namespace", names("ls", "--where", "prod/*"), "[prod/web-0/app] of-app, [prod/web-0/sidecar] of-sidecar")
		e.Equal("two globs", names("ls", "--where", "prod/web-0/app", "--where", "main"), "[prod/web-0/app] of-app, [test/web-0/main] of-other")
		status := statusWith(e, "--where", "sidecar")
		e.Equal("the pod's sums", []any{status.Size, status.Files.Sum().Count, status.Users[0].Files.Count}, []any{64 << 20, 2, 2})

		e.Must(unix.Kill(other.PID, unix.SIGKILL))
		e.AwaitText(func() string { return names("events", "--where", "test/web-0", Path("of-other")) }, "[test/web-0/main] of-other")
		e.Must(unix.Kill(app.PID, unix.SIGKILL))
		e.AwaitText(followed, "[prod/web-0/app] of-app")
		e.Equal("the other is followed", strings.Contains(followed(), "of-other"), false)
		e.Contains(e.Run(Shmgc, "status"), "1 leak in prod/web-0/app\n", "1 leak in test/web-0/main\n")
		status = statusWith(e, "--where", "prod/web-0")
		e.Equal("the pod's leaks", []any{status.Totals.CollectedFiles.Count, len(status.Leakers)}, []any{1, 1})
	})
}

func TestFleetWhereIsNotMistakenForNoLeaks(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		watchedContainer(e, "quiet")
		watchedContainer(e, "db", "SHMGC_WATCH=off").awaitPolicy()
		for _, command := range []string{"ls", "events", "summary", "status"} {
			e.Fails(Command(0, Shmgc, command, "--json", "--where", "quite"), 1, "--where quite matches no")
			e.Fails(Command(0, Shmgc, command, "--where", "web-[0"), 2, "not a valid glob")
			r := e.Try(Command(0, Shmgc, command, "--where", "quiet"))
			e.Equal(command+" of a quiet one", []any{r.Code, r.Err}, []any{0, ""})
			r = e.Try(Command(0, Shmgc, command, "--where", "db,quite"))
			e.Equal("exit", r.Code, 0)
			e.Contains(r.Out+r.Err, "db: it has SHMGC_WATCH=off", "--where quite matches no")
		}
		e.Fails(Command(0, Shmgc, "ls", "--where", "quiet", Shm), 2, "takes no directory")
		e.Fails(Command(Alice, Shmgc, "status", "--where", "quiet"), 1, "takes root")
		e.Fails(Command(Alice, Shmgc, "ls", "--where", "quiet"), 1, "matches no", "of yours")
	})
}

func TestFleetSuggestedAnnotationKeepsTheFiles(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		runtime := startContainerd(e)
		trial := runtime.makePod("prod", "web-0", `dry_run,keep="a b"`).run("app")
		twin := runtime.makePod("test", "web-0", "").run("app")
		trial.miss("cache-1")
		trial.miss("index.7")
		printed := e.Run(Shmgc, "summary")
		e.Contains(printed, "dry_run is on only in prod/web-0.", "in prod/web-0 alone, set this in its pod template", "shmgc/watch as above")
		e.Contains(e.Run(Shmgc, "summary", twin.shm()), "No dry run has reported anything")
		e.Contains(e.Run(Shmgc, "status", trial.shm()), `(the node's, and dry_run,keep="a b" from the annotation shmgc/watch)`)

		var pasted string // in double quotes, which YAML reads as JSON does
		e.Must(json.Unmarshal([]byte(regexp.MustCompile(`annotations:\n +shmgc/watch: (.*)`).FindStringSubmatch(printed)[1]), &pasted))
		e.Equal("the annotation", pasted, `dry_run,keep="a b",keep=cache-*,keep=index.*`)
		next := runtime.makePod("prod", "web-1", strings.TrimPrefix(pasted, "dry_run,")).run("app")
		for _, name := range []string{"cache-2", "index.8", "leak"} {
			next.leak(name)
		}
		next.collected("leak")
		e.Equal("their states", []string{next.entry("cache-2").State, next.entry("index.8").State}, []string{control.StateKept, control.StateKept})
	})
}

func TestFleetSuggestedVariableOutlastsItsContainer(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		trial := watchedContainer(e, "batch", `SHMGC_WATCH=dry_run,keep="it's"`)
		trial.awaitPolicy()
		trial.miss("cache-1")
		trial.Kill()
		e.Await("it is forgotten", func() bool { return len(watched(e)) == 1 })
		e.KillWorker()
		pasted := regexp.MustCompile(`(?m)^ +(SHMGC_WATCH=.*)`).FindStringSubmatch(e.Run(Shmgc, "summary", "--where", "batch"))[1]
		variable := strings.TrimSpace(e.Sh("printf %s " + pasted))
		e.Equal("the variable", variable, `SHMGC_WATCH=dry_run,keep="it's",keep=cache-*`)

		next := watchedContainer(e, "batch", variable)
		next.awaitPolicy()
		next.leak("cache-2")
		e.Equal("its state", next.entry("cache-2").State, control.StateKept)
		var review view.Review
		e.JSON(0, &review, "summary")
		e.Equal("dry run, in force, and what to ask", []any{review.DryRun, review.Opened[0].InForce, review.Opened[0].Ask == nil}, []any{true, "keep=cache-*", true})
	})
}

func TestFleetStatusHasNoWordOfAMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		e.Leak("leak")
		e.Empty()
		printed := e.Run(Shmgc, "status") + e.Run(Shmgc, "status", Shm) + e.Run(Shmgc, "events")
		e.Equal("words", regexp.MustCompile(`(?i)mount|store|passthrough|fuse|guard|forgiv`).FindAllString(printed, -1), []string(nil))
	})
}
