package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// Terminal starts a command on a new terminal of 80 by 24. It returns the
// keyboard, and a function that reads what has been shown.
func (e *Env) Terminal(cmd *exec.Cmd) (keyboard io.Writer, shown func() string) {
	e.Helper()
	e.Must(unix.Mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666"))
	master, err := os.OpenFile("/dev/pts/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	e.Must(err)
	fd := int(master.Fd())
	e.Must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	e.Must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: 80, Row: 24}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	e.Must(err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	e.Must(err)
	defer slave.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	e.Must(cmd.Start())
	screen, err := os.CreateTemp(Scratch, "screen")
	e.Must(err)
	go func() { _, _ = io.Copy(screen, master) }() // ends with EIO, after the command
	shown = func() string {
		text, _ := os.ReadFile(screen.Name())
		return strings.ReplaceAll(string(text), "\r", "")
	}
	e.Cleanup(func() {
		if master.Close(); e.Failed() {
			e.Logf("the terminal showed:\n%s", shown())
		}
	})
	return master, shown
}
