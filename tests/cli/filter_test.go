package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func listed(e *Env, args ...string) (names []string) {
	e.Helper()
	var entries []control.Entry
	e.JSON(0, &entries, append([]string{"ls"}, args...)...)
	for _, entry := range entries {
		names = append(names, entry.Exact())
	}
	return names
}

// told returns the type and the name of each event that a shell command prints as JSON.
func told(e *Env, command string) (events []string) {
	e.Helper()
	for line := range strings.Lines(e.Sh(command + " --json")) {
		var event control.Event
		e.Must(json.Unmarshal([]byte(line), &event))
		events = append(events, event.Type+":"+event.Exact())
	}
	return events
}

func leakAs(e *Env, uid int, name string) {
	a := e.ActorOf(uid)
	a.Make(name, 4096)
	a.Kill()
}

func TestListFilters(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=1h", "keep=kept")
		leakAs(e, Alice, "alices")
		leakAs(e, 0, "kept")
		e.ActorOf(Bob).Make("bobs", 4096)
		old := time.Now().Add(-72 * time.Hour)
		e.Must(os.Chtimes(Path("kept"), old, old))
		e.Await("there is an orphan", func() bool { return e.Entry("alices").State == control.StateOrphan })
		for args, want := range map[string]string{
			"--user root":                            "kept",
			"--user 1001,1002":                       "alices bobs",
			"-u 1002 --owner 0":                      "bobs kept",
			"--state Orphaned":                       "alices",
			"--state held,kept, --user 0":            "kept",
			"--since 1h":                             "alices bobs",
			"--older-than 2d":                        "kept",
			"--until " + old.Format(time.DateOnly):   "kept",
			"--since 1w --until yesterday --user 77": "",
		} {
			e.Equal(args, listed(e, strings.Fields(args)...), strings.Fields(want))
		}
		e.Contains(e.Run(Shmgc, "ls", "--state=kept"), "0 held (0 B), 0 orphaned (0 B), 1 kept")
		e.Equal("no match", e.Run(Shmgc, "ls", "--user=77"), "no files or segments match\n")
	})
}

func TestEventFiltersAndStories(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		e.Sh("mkdir -m 777 /dev/shm/dir; mkdir bound")
		leakAs(e, Alice, "dir/a")
		reported(e, 1)
		visit(e, "dir/a")
		e.Await("it is reported again", func() bool { return len(e.Events(control.EventCollect)) == 2 })
		e.Contains(e.Run(Shmgc, "events", Path("dir/a")), "would collect", "opened by reader[", "It is there now, 4.0 KiB, orphan: would be collected")
		between := time.Now().Format(time.RFC3339Nano)
		e.Remount("nodry_run")
		e.Collected("dir/a")
		leakAs(e, Bob, "dir-b")
		e.Collected("dir-b")

		const story = "collect:dir/a reopen:dir/a collect:dir/a collect:dir/a"
		check := func(wants map[string]string) {
			for command, want := range wants {
				e.Equal(command, told(e, command), strings.Fields(want))
			}
		}
		e.Run("mount", "--bind", Path("dir"), "bound")
		check(map[string]string{"shmgc events bound/a": story, "shmgc events /dev/shm/dir/": story})
		e.Sh("umount bound; rmdir /dev/shm/dir; ln -s /dev/shm link")
		check(map[string]string{
			"shmgc events --user 1002":                "collect:dir-b",
			"shmgc events --state 'would collect'":    "collect:dir/a collect:dir/a",
			"shmgc events --type REOPEN,forgive":      "reopen:dir/a",
			"shmgc events --since " + between:         "collect:dir/a collect:dir-b",
			"shmgc events -s reopen --until 1h":       "",
			"shmgc events /dev/shm/dir/a":             story,
			"shmgc events /dev/shm/dir":               story,
			"shmgc events link//dir/./a":              story,
			"cd /dev/shm; shmgc events dir/a":         story,
			"shmgc events dir-b":                      "collect:dir-b",
			"shmgc events '/dev/shm/dir-*'":           "collect:dir-b",
			"shmgc events /dev/shm/dir/a --user 1002": "",
			"shmgc events /dev/shm/":                  story + " collect:dir-b",
		})
		e.Contains(e.Run(Shmgc, "events", Path("dir-b")), "made by actor[", "ended with signal SIGKILL")
		for uid, name := range map[int]string{0: "never", Alice: "dir-b"} {
			r := e.Try(Command(uid, Shmgc, "events", Path(name)))
			e.Equal("the story of "+name, []any{r.Code, r.Out}, []any{0, ""})
			e.Contains(r.Err, "no event that you may see names "+name)
		}
		e.Fails(Command(0, Shmgc, "events", "/missing/name"), 1, "/missing/name: no such file")
	})
}

func TestBadFiltersNameTheWord(t *testing.T) {
	Isolated(t, func(e *Env) {
		for _, command := range []string{"ls", "events"} {
			for _, bad := range [][]string{
				{"--user", "nosuchuser"}, {"--user", ""}, {"--user", "-5"}, {"--state", "dead"}, {"--since", "01/02/2026"}, {"--since", ""},
				{"--until", "soon"}, {"--older-than", "\x1b[2J"}, {"--since", "1h", "--until", "2h"},
			} {
				e.Fails(Command(0, append([]string{Shmgc, command}, bad...)...), 2, bad[0], fmt.Sprintf("%q", bad[1]))
			}
		}
		e.Fails(Command(0, Shmgc, "ls", "--state", "held,collect"), 2, `"collect" is not one of held, kept, orphan`)
	})
}

func TestListRollsUpInATerminal(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount("grace=1h")
		e.Sh("mkdir -p /dev/shm/dataset/train /dev/shm/small")
		const many = 2500 // more than a page of either engine
		flood(e, many, func(i int) string { return fmt.Sprintf("dataset/train/%d.jpg", i) })
		flood(e, 150, func(i int) string { return fmt.Sprint("psm_", i) })
		flood(e, 150, word)
		a := e.Actor()
		for _, name := range []string{"dataset/lock", "small/file", strings.Repeat("n", 255)} {
			a.Make(name, 1<<20)
		}
		e.Await("all are orphans", func() bool { return len(listed(e, "--state=orphan")) == many+300 })

		shown := inTerminal(e, "shmgc ls")
		e.Contains(strings.Join(strings.Fields(shown), " "),
			"dataset/ 2500 files: waiting out its grace", "psm_* 150 files", " other files", "dataset/lock actor[", "small/file", "--expand lists each")
		e.Contains(strings.Join(strings.Fields(shown), ""), strings.Repeat("n", 255))
		e.Equal("it is short", strings.Count(shown, "\n") < 220, true)
		for _, command := range []string{"shmgc ls --expand", "shmgc ls /dev/shm/dataset/train"} {
			e.Equal(command, strings.Count(inTerminal(e, command), ".jpg"), many)
		}
		e.Equal("lines in a pipe", strings.Count(e.Run(Shmgc, "ls"), "\n"), many+300+3+3+2)
	})
}

func TestLongNamesFitEightyColumns(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		var names []string
		for _, length := range []int{20, 35, 41, 50, 79, 255} {
			names = append(names, strings.Repeat(word(length), 51)[:length])
		}
		e.Leak(append(names, strings.Repeat("\x1b", 100))...)
		reported(e, len(names)+1)
		visit(e, names[2])
		e.Contains(inTerminal(e, "shmgc ls; shmgc events; shmgc summary; shmgc status; shmgc sweep"), "To prevent it")
	})
}

func TestEveryHelpFitsEightyColumns(t *testing.T) {
	Isolated(t, func(e *Env) {
		subcommands := regexp.MustCompile(`(?s)Commands:\n(.*?)\n\nFlags:`)
		pages := 0
		for todo := [][]string{nil}; len(todo) > 0; todo = todo[1:] {
			page := e.Run(append(append([]string{Shmgc}, todo[0]...), "--help")...)
			e.Contains(page, "Usage:")
			fitsEighty(e, page)
			e.Equal("shmgc help", e.Run(append([]string{Shmgc, "help"}, todo[0]...)...), page)
			pages++
			for _, name := range regexp.MustCompile(`(?m)^  (\w+)`).FindAllStringSubmatch(subcommands.FindString(page), -1) {
				todo = append(todo, append(todo[0][:len(todo[0]):len(todo[0])], name[1]))
			}
		}
		e.Equal("every command was found", pages > 15, true)
	})
}

func TestAFallbackSandboxIsNotToldToMount(t *testing.T) {
	Isolated(t, func(e *Env) {
		for _, command := range []string{"ls", "status", "events", "summary"} {
			r := e.Try(Command(0, "env", "SHMGC_SANDBOX=plain", Shmgc, command))
			e.Contains(r.Err, "freed when the job ends")
			e.Equal(command, []any{r.Code, strings.Contains(r.Err, "mount")}, []any{1, false})
		}
		e.Fails(Command(0, "env", "SHMGC_SANDBOX=plain", Shmgc, "ls", "/proc"), 1, "not on a shmgc mount")
	})
}
