package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	. "shmgc/tests/harness"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

// Each script runs the real program, in namespaces of its own.
func TestScripts(t *testing.T) {
	scripts, err := filepath.Glob(Root() + "/tests/cli/testdata/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatal("no scripts: ", err)
	}
	t.Parallel()
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			Isolated(t, func(e *Env) {
				testscript.Run(e.TB.(*testing.T), testscript.Params{Files: []string{script}, RequireExplicitExec: true, Cmds: commands(e)})
			})
		})
	}
}

func commands(e *Env) map[string]func(*testscript.TestScript, bool, []string) {
	return map[string]func(*testscript.TestScript, bool, []string){
		// exits CODE ARG...: shmgc ends with this code.
		"exits": func(ts *testscript.TestScript, _ bool, args []string) {
			got := "exit status 0"
			if err := ts.Exec("shmgc", args[1:]...); err != nil {
				got = err.Error()
			}
			if got != "exit status "+args[0] {
				ts.Fatalf("got %s", got)
			}
		},
		// hold NAME...: a process that lives on makes these files.
		"hold": func(_ *testscript.TestScript, _ bool, args []string) {
			a := e.Actor()
			for _, name := range args {
				a.Make(name, 3<<20)
			}
		},
		// leak NAME...: a process makes these files and is killed.
		"leak": func(_ *testscript.TestScript, _ bool, args []string) { e.Leak(args...) },
		// await SCRIPT: this shell command succeeds, sooner or later.
		"await": func(ts *testscript.TestScript, _ bool, args []string) {
			for deadline := time.Now().Add(30 * time.Second); ts.Exec("sh", "-c", args[0]) != nil; time.Sleep(20 * time.Millisecond) {
				if time.Now().After(deadline) {
					ts.Fatalf("timed out")
				}
			}
		},
	}
}
