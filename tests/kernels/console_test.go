//go:build kernels

package kernels_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// outcome is how a test ended in a guest.
type outcome struct {
	name   string
	action string // pass, fail or skip
	output string
}

// outcomes reads the tests from a guest's console, each before its parent.
func outcomes(t *testing.T, console string) (all []outcome) {
	convert := exec.Command("go", "tool", "test2json")
	convert.Stdin = strings.NewReader(console)
	events, err := convert.Output()
	if err != nil {
		t.Fatalf("test2json: %v", err)
	}
	output := map[string]string{}
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		if err := json.Unmarshal(line, &event); err != nil {
			t.Fatal(err)
		}
		switch {
		case event.Test == "":
		case event.Action == "output" && !strings.HasPrefix(event.Output, "=== "):
			output[event.Test] += event.Output
		case event.Action == "pass" || event.Action == "fail" || event.Action == "skip":
			all = append(all, outcome{event.Test, event.Action, output[event.Test]})
			delete(output, event.Test)
		}
	}
	return all
}

// report judges a guest by its console. Each test that did not pass gets a failing subtest
// of its name, so that the summary at the end of go test's output names it.
func report(t *testing.T, console, series string) {
	all := outcomes(t, console)
	bad := slices.DeleteFunc(slices.Clone(all), func(o outcome) bool { return o.action == "pass" })
	t.Logf("%d tests passed", len(all)-len(bad))
	// The verdict does not rest on outcomes, which misses a line that a kernel message has split.
	if len(all) == 0 || strings.Contains(console, "--- SKIP") ||
		!strings.Contains(console, "kernel "+series+".") || !strings.Contains(console, "tests ended with 0\n") {
		t.Errorf("not all tests passed on Linux %s. The console ends:\n%s", series, console[max(len(console)-20000, 0):])
	}
	for _, o := range bad {
		t.Run(o.name, func(t *testing.T) { t.Error(o.output) })
	}
}
