// Package view lays out the daemon's answers for people. Whatever another user
// chose, such as a file or command name, passes through text.Escape.
package view

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"golang.org/x/text/width"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

// Terminal says how output will be shown. The zero value suits a pipe: plain
// text, and lines of any length.
type Terminal struct {
	Columns, Rows int
	Colour        bool
}

// Of describes the terminal that f writes to.
func Of(f *os.File) Terminal {
	size, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return Terminal{}
	}
	t := Terminal{int(size.Col), int(size.Row), os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	if t.Columns == 0 || t.Rows == 0 {
		t.Columns, t.Rows = 80, 24
	}
	return t
}

// Colour is an SGR parameter.
type Colour string

// The colours in use.
const (
	Bold   Colour = "1"
	Dim    Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Cyan   Colour = "36"
)

var stateColours = map[string]Colour{control.StateHeld: Green, control.StateOrphan: Yellow, control.StateKept: Cyan}

// Paint returns s in a colour, if the terminal takes any.
func (t Terminal) Paint(c Colour, s string) string {
	if !t.Colour || c == "" || s == "" {
		return s
	}
	return "\x1b[" + string(c) + "m" + s + "\x1b[0m"
}

// Wrap breaks s at spaces into lines that fit after indent columns, and indents
// all but the first. A word that is longer than a line is broken too.
func (t Terminal) Wrap(s string, indent int) string {
	if t.Columns == 0 {
		return s
	}
	var b strings.Builder
	at := indent
	for i, word := range strings.Split(s, " ") {
		if i > 0 && at+1+cells(word) > t.Columns {
			b.WriteString("\n" + strings.Repeat(" ", indent))
			at = indent
		} else if i > 0 {
			b.WriteByte(' ')
			at++
		}
		for _, r := range word {
			if at > indent && at+cells(string(r)) > t.Columns {
				b.WriteString("\n" + strings.Repeat(" ", indent))
				at = indent
			}
			b.WriteRune(r)
			at += cells(string(r))
		}
	}
	return b.String()
}

// cells returns how many columns s takes.
func cells(s string) (n int) {
	for _, r := range s {
		if r < 0x300 {
			n++
		} else if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n += 2
		} else if !unicode.In(r, unicode.Mn, unicode.Me) {
			n++
		}
	}
	return n
}

func pad(s string, columns int) string { return s + strings.Repeat(" ", max(columns-cells(s), 0)) }

var userNames = map[uint32]string{}

func userName(uid uint32) string {
	if _, ok := userNames[uid]; !ok {
		userNames[uid] = strconv.FormatUint(uint64(uid), 10)
		if u, err := user.LookupId(userNames[uid]); err == nil {
			userNames[uid] = text.Escape(u.Username)
		}
	}
	return userNames[uid]
}

func process(p control.Process) string {
	if p.PID == 0 {
		return "cgroup " + text.Escape(p.Cgroup)
	}
	return fmt.Sprintf("%s[%d]", text.Escape(p.Comm), p.PID)
}

// Amount returns "3 files and 1 segment (12 MiB)".
func Amount(files, segments control.Usage) string {
	var parts []string
	if files.Count > 0 || segments.Count == 0 {
		parts = append(parts, text.Count(files.Count, "file"))
	}
	if segments.Count > 0 {
		parts = append(parts, text.Count(segments.Count, "segment"))
	}
	return fmt.Sprintf("%s (%s)", strings.Join(parts, " and "), text.Size(files.Bytes+segments.Bytes))
}
