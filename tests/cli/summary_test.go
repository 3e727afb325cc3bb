package cli_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/internal/cli/view"
	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

func summaryOf(e *Env, uid int, args ...string) (r view.Review) {
	e.Helper()
	e.JSON(uid, &r, append([]string{"summary"}, args...)...)
	return r
}

// reported waits until the dry run has reported so many objects.
func reported(e *Env, count int) view.Review {
	e.Helper()
	e.Await(fmt.Sprint(count, " would have gone"), func() bool { return e.Status().Totals.WouldCollect.Count >= int64(count) })
	r := summaryOf(e, 0)
	e.Equal("would have gone", r.GoneTotal.Count, count)
	return r
}

func rows(groups []control.Group) (all []string) {
	for _, g := range groups {
		all = append(all, fmt.Sprintf("%s %d %s %d", g.Program, *g.UID, g.Pattern, g.Count))
	}
	slices.Sort(all)
	return all
}

// suggestions returns the commands that the summary offers for pasting.
func suggestions(printed string) (commands []string) {
	for _, m := range regexp.MustCompile(`(?m)^ +(shmgc (.*\\\n)?.*-o remount.*)$`).FindAllStringSubmatch(printed, -1) {
		commands = append(commands, m[1])
	}
	return commands
}

// inTerminal returns what a shell command shows on a terminal, which must fit it.
func inTerminal(e *Env, command string) string {
	e.Helper()
	cmd := Command(0, "sh", "-c", command+"; echo finished; read x")
	cmd.Env = append(os.Environ(), "TERM=xterm")
	_, shown := e.Terminal(cmd)
	e.AwaitText(shown, "finished")
	text, _, _ := strings.Cut(escapes.ReplaceAllString(shown(), ""), "finished")
	fitsEighty(e, text)
	e.Must(cmd.Process.Kill())
	_ = cmd.Wait()
	return text
}

func fitsEighty(e *Env, text string) {
	e.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if len([]rune(line)) > 80 {
			e.Errorf("too long: %s", line)
		}
	}
}

// heirless starts an actor that leads a session. A watcher may take what is opened
// right after an exec for a shell's redirect, which would pass to the test.
func heirless(e *Env) *Actor {
	a := e.Actor()
	a.Do("setsid")
	return a
}

// flood has a process make empty files, and kills it.
func flood(e *Env, count int, name func(i int) string) {
	a := heirless(e)
	e.Unhurried = true
	for i := range count {
		a.Do("close", a.Do("open", Path(name(i)), Exclusive, 0o600))
	}
	e.Unhurried = false
	e.Status() // a watcher has seen them all by now
	a.Kill()
}

// visit has a process called reader open a file, and kills it.
func visit(e *Env, name string) {
	a := heirless(e)
	a.Do("name", "reader")
	a.Do("close", a.Do("open", Path(name), unix.O_RDONLY))
	a.Kill()
}

// word returns a name that has no digit, and so no pattern in common with another.
func word(i int) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'k' }, fmt.Sprintf("%05d", i))
}

func TestSummaryOutlastsAFloodAndAWorker(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		e.Contains(e.Run(Shmgc, "summary"), "Nothing would have gone")
		e.Leak("psm_4f1c09aa", "psm_abcdefab", "index-hg38")
		clean := e.Actor()
		clean.Make("left.1", 4096)
		clean.Exit()
		reported(e, 4)
		e.Contains(e.Run(Shmgc, "summary"), "Nothing was opened after")
		visit(e, "index-hg38")

		const many = 8500
		e.Must(os.Mkdir(Path("dataset"), 0o755))
		flood(e, many, func(i int) string { return fmt.Sprintf("dataset/img_%d.jpg", i) })
		before := reported(e, 4+many)
		e.Equal("events that still name the index", e.Run(Shmgc, "events", "--json", Path("index-hg38")), "")
		e.Equal("would have gone", rows(before.Gone), []string{
			"actor 0 dataset/img_*.jpg 8500", "actor 0 index-* 1", "actor 0 left.* 1", "actor 0 psm_* 2",
		})
		e.Equal("opened", rows(before.Opened), []string{"actor 0 index-* 1"})
		e.Equal("by", before.Opened[0].By.Comm, "reader")
		e.KillWorker()
		e.Equal("after a handover", e.Run(Shmgc, "summary", "--json"), jsonOf(e, before))

		printed := strings.Join(strings.Fields(inTerminal(e, "shmgc summary")), " ")
		e.Contains(printed, "8.0 KiB 2 actor root psm_* 2 killed", "left.* 1 exited", "8500 killed", "keep='index-*'")
		e.Equal("it starts with the mistake", strings.HasPrefix(printed, "Opened after it would have gone"), true)
	})
}

func jsonOf(e *Env, v any) string {
	var encoded strings.Builder
	e.Must(view.JSON(&encoded, v))
	return encoded.String()
}

func TestSummaryFoldsAndLosesNoCount(t *testing.T) {
	EachPathKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		const many = 500
		flood(e, many, func(i int) string { return word(i) + ".png" })
		reported(e, many)
		reader := e.Actor()
		for i := range many {
			reader.Do("close", reader.Do("open", Path(word(i)+".png"), unix.O_RDONLY))
		}
		e.Leak("precious")
		reported(e, many+1)
		reader.Attach("precious")
		r := summaryOf(e, 0)
		e.Equal("opened", r.OpenedTotal.Count, many+1)
		for _, groups := range [][]control.Group{r.Gone, r.Opened} {
			e.Equal("rows", len(groups), 26)
			e.Contains(strings.Join(rows(groups), "\n"), "precious 1", "*.png 476")
		}

		// A program that takes a new name for each file cannot fill the summary either.
		const programs = 900
		for i := range programs {
			e.Sh(fmt.Sprintf("ln -s /bin/sh %s; ./%[1]s -c ': >/dev/shm/f-%d; kill -9 $$' 2>/dev/null || true", word(i), i))
		}
		bob := e.ActorOf(Bob)
		bob.Make("bobs", 4096)
		bob.Kill()
		r = reported(e, many+1+programs+1)
		e.Equal("there are few rows", len(r.Gone) < 780, true)
		e.Contains(strings.Join(rows(r.Gone), "\n"), "* 0 ", "actor 1002 bobs 1")
	}, Passthrough)
}

// Each suggestion is pasted into a shell, alone, and the dry run is ended.
func TestEverySuggestionPreventsItsMistake(t *testing.T) {
	const odd = "it's,a\"[x]\"{a,b}*\x1b\xff"
	leave := map[string]func(e *Env, name string){
		"killed": func(e *Env, name string) {
			cmd := Session(Command(0, "sh", "-c", `echo data >"$0"; echo made; exec sleep 1000`, Path(name)))
			e.AwaitText(e.Background(cmd), "made")
			e.Status()
			e.Must(cmd.Process.Kill())
			_ = cmd.Wait()
		},
		"copied": func(e *Env, name string) {
			e.Script("cp /etc/passwd " + Path(name) + "; " + Pause).Finish()
		},
		"exited": func(e *Env, name string) {
			a := e.Actor()
			a.Make(name, 4096)
			a.Exit()
		},
	}
	for _, c := range []struct {
		how, name, next string
		prevent         []string
	}{
		{"killed", odd, odd + "2", []string{"keep=it?s?a??x???a?b????"}},
		{"copied", "ref-1.fa", "ref-22.fa", []string{"keep=ref-*.fa", "keep_plain", "collect=crashed"}},
		{"exited", "table7", "table8", []string{"keep=table*", "collect=crashed"}},
	} {
		t.Run(c.how, func(t *testing.T) {
			EachEngineKnowingEnds(t, func(e *Env) {
				e.Mount(Quick, "dry_run")
				leave[c.how](e, c.name)
				reported(e, 1)
				visit(e, c.name)
				prevent := summaryOf(e, 0).Opened[0].Prevent
				e.Equal("the first suggestion", prevent[0], c.prevent[0])
				if c.name != odd { // which is made write-only, and so has more on a mount
					e.Equal("suggestions", prevent, c.prevent)
				}
				commands := suggestions(inTerminal(e, "shmgc summary"))
				e.Equal("commands", len(commands), len(prevent))
				for i, command := range commands {
					e.Remount("dry_run,nokeep,nokeep_plain,collect=dead")
					e.Sh(command)
					e.Equal("in force", summaryOf(e, 0).Opened[0].InForce, prevent[i])
					e.Remount("nodry_run")
					e.Kept(c.name)
					if c.name != odd {
						leave[c.how](e, c.next)
						e.Kept(c.next)
						e.Must(os.Remove(Path(c.next)))
					}
				}
				e.Remount("nokeep,nokeep_plain,collect=dead")
				e.Collected(c.name)
			})
		})
	}
}

func TestSummaryHasSegments(t *testing.T) {
	test := func(e *Env, start func() *Actor) {
		maker := start()
		keyed, private := maker.Do("shmget", 0x1234, 8192, unix.IPC_CREAT|0o600), maker.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
		e.Entry(Segment(private)) // a scan has seen them by now
		maker.Do("shmat", keyed)
		maker.Kill()
		e.Equal("would have gone", rows(reported(e, 2).Gone), []string{"actor 0 sysv:* 1", "actor 0 sysv:0x00001234 1"})
		e.Entry(Segment(keyed))
		e.Equal("opened so far", summaryOf(e, 0).OpenedTotal.Count, 0)

		late := start()
		late.Do("shmat", keyed)
		e.Await("the attach is noticed", func() bool { return summaryOf(e, 0).OpenedTotal == control.Usage{Count: 1, Bytes: 8192} })
		late.Kill()
		e.Sh(suggestions(e.Run(Shmgc, "summary"))[0])
		e.Remount("nodry_run")
		e.Collected(Segment(private))
		e.Kept(Segment(keyed))
		e.Contains(e.Run(Shmgc, "events", Segment(keyed)), "would collect", "reopen")
	}
	t.Run("shim", func(t *testing.T) {
		Isolated(t, func(e *Env) {
			e.Mount(Quick, "dry_run")
			test(e, func() *Actor { return e.Shimmed(0) })
		})
	})
	t.Run("scan", func(t *testing.T) {
		EachEngine(t, func(e *Env) {
			e.Mount(Quick, "dry_run", "sysv=all")
			test(e, e.Actor)
		})
	})
}

func TestSummaryShowsAUserOnlyTheirOwn(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		for name, uid := range map[string]int{"alices": Alice, "bobs": Bob} {
			a := e.ActorOf(uid)
			a.Make(name, 4096)
			a.Kill()
		}
		reported(e, 2)
		e.ActorOf(Bob).Attach("bobs")
		e.Equal("Alice's", rows(summaryOf(e, Alice).Gone), []string{"actor 1001 alices 1"})
		e.Equal("Alice's mistakes", rows(summaryOf(e, Alice).Opened), []string{})
		e.Equal("Bob's mistakes", rows(summaryOf(e, Bob).Opened), []string{"actor 1002 bobs 1"})
	})
}

func TestALeakCountsOnceAfterADryRun(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount(Quick, "dry_run")
		e.Leak("leak")
		reported(e, 1)
		visit(e, "leak")
		e.Await("it is reported again", func() bool { return len(e.Events(control.EventCollect)) == 2 })
		e.KillWorker()
		reported(e, 1)
		e.Remount("nodry_run")
		e.Collected("leak")
		for range 2 {
			e.Equal("leakers", e.Status().Leakers, []control.Leaker{{Comm: "actor", Usage: control.Usage{Count: 1, Bytes: 4096}}})
			e.KillWorker()
		}
		e.Leak("another")
		e.Collected("another")
		e.Equal("with another", e.Status().Leakers[0].Count, 2)
	})
}

func TestThePolicyIsNoCureForWhatExpires(t *testing.T) {
	EachEngineKnowingEnds(t, func(e *Env) {
		e.Mount(Quick, "collect=crashed", "expire=1s", "dry_run")
		e.Script("cp /etc/passwd " + Path("notes") + "; " + Pause).Finish()
		reported(e, 1)
		visit(e, "notes")
		opened := summaryOf(e, 0).Opened[0]
		e.Equal("suggestions", opened.Prevent, []string{"keep=notes", "expire=never"})
		e.Equal("in force", opened.InForce, "")
	}, Passthrough)
}
