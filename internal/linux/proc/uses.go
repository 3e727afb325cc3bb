package proc

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// The functions here ask about any process, and wait for it only for a moment.
// Where it cannot be asked, they return nothing.

// Environment returns the variables that a process was started with, or ErrStuck.
func Environment(pid int) ([]string, error) {
	text, err := Promptly(pid, func() ([]byte, error) { return os.ReadFile(Path(pid, "environ")) }, nil)
	return strings.Split(string(text), "\x00"), err
}

// OpenLink opens what one of a process's links leads to.
func OpenLink(pid int, name string, flags int) (int, error) {
	return Promptly(pid, func() (int, error) { return unix.Open(Path(pid, name), flags|unix.O_CLOEXEC, 0) }, func(late int) { unix.Close(late) })
}

// LastPID returns some text that changes whenever a process or a thread is made.
func LastPID() string {
	load, _ := os.ReadFile("/proc/loadavg")
	return string(load[strings.LastIndexByte(string(load), ' ')+1:])
}
