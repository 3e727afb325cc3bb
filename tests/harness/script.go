package harness

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
)

// Script is a shell that leads a session, as that of a login does.
type Script struct {
	Cmd     *exec.Cmd
	Printed func() string

	e      *Env
	input  io.Writer
	pauses int
}

// Pause, as a command in a script, waits for the test to call Resume.
const Pause = "echo paused; read -r resumed"

// Script starts a script, and returns once that has come to its first Pause.
func (e *Env) Script(text string) *Script {
	e.Helper()
	s := &Script{Cmd: Session(Command(0, "sh", "-ec", text)), e: e}
	input, err := s.Cmd.StdinPipe()
	e.Must(err)
	s.input, s.Printed = input, e.Background(s.Cmd)
	s.awaitPause()
	return s
}

func (s *Script) awaitPause() {
	s.e.Helper()
	s.pauses++
	s.e.Await("the script pauses", func() bool { return strings.Count(s.Printed(), "paused\n") == s.pauses })
}

// Resume lets the script run to its next Pause.
func (s *Script) Resume() {
	s.e.Helper()
	_, err := fmt.Fprintln(s.input)
	s.e.Must(err)
	s.awaitPause()
}

// Finish lets the script run to its end, and returns what it printed.
func (s *Script) Finish() string {
	s.e.Helper()
	_, err := fmt.Fprintln(s.input)
	s.e.Must(err)
	s.e.Must(s.Cmd.Wait())
	return strings.ReplaceAll(s.Printed(), "paused\n", "")
}

// Session has a command lead a session, so that nothing it makes passes to the test.
func Session(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.Setsid = true
	return cmd
}
