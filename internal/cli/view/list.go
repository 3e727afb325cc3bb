package view

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

// located returns a name for people, with its container if it has one.
func located(at place.Place, name control.Name) string {
	where := at.Label()
	if where == "" {
		return text.Escape(name.Exact())
	}
	return "[" + text.Escape(where) + "] " + text.Escape(name.Exact())
}

// minWhy is the room that the last column keeps, however long the names are.
const minWhy = 18

// roomForNames returns how wide a column of names may be, from column left on.
func (t Terminal) roomForNames(left int) int {
	if t.Columns == 0 {
		return 48
	}
	return t.Columns - left - 2 - minWhy
}

// line is a row of the table of entries. Its strings are escaped.
type line struct {
	size                   int64
	modified               time.Time
	uid                    uint32
	state, kind, name, why string
}

func lineOf(e control.Entry) line {
	l := line{e.Size, e.Modified, e.UID, e.State, kind(e), located(e.Place, e.Name), why(e)}
	if e.Type == "directory" {
		l.name += "/"
	}
	return l
}

// List writes entries as a table, and goes through them twice for that. Nothing
// is cut off: what does not fit goes on the next line.
func (t Terminal) List(w io.Writer, entries iter.Seq[control.Entry], now time.Time) {
	t.table(w, func(yield func(line) bool) {
		entries(func(e control.Entry) bool { return yield(lineOf(e)) })
	}, now)
}

func (t Terminal) table(w io.Writer, lines iter.Seq[line], now time.Time) {
	const maxOwner = 16 // a longer owner or name sticks out of its column
	owners, nameWidths := len("OWNER"), map[int]bool{}
	for l := range lines {
		owners = max(owners, min(cells(userName(l.uid)), maxOwner))
		nameWidths[cells(l.name)] = true
	}
	if len(nameWidths) == 0 {
		return
	}
	const beforeOwner = len("999 MiB  orphan  segment   99s  ")
	names := len("NAME")
	for width := range nameWidths {
		if width <= t.roomForNames(beforeOwner+owners+2) {
			names = max(names, width)
		}
	}
	fmt.Fprintln(w, t.Paint(Bold, fmt.Sprintf("%7s  %-6s  %-7s  %4s  %s  %s  WHY", "SIZE", "STATE", "KIND", "AGE", pad("OWNER", owners), pad("NAME", names))))
	for l := range lines {
		owner := pad(userName(l.uid), owners)
		fmt.Fprintf(w, "%7s  %s  %-7s  %4s  %s  %s\n", text.Size(l.size), t.Paint(stateColours[l.state], pad(l.state, 6)),
			l.kind, text.Age(now.Sub(l.modified)), owner, t.lastColumns(l.name, l.why, beforeOwner+cells(owner)+2, names))
	}
}

// Standing writes how things stand with an entry, to end the story of its events.
func (t Terminal) Standing(w io.Writer, e control.Entry) {
	fmt.Fprintln(w, t.Wrap(fmt.Sprintf("It is there now, %s, %s: %s", text.Size(e.Size), e.State, why(e)), 0))
}

// lastColumns lays out a name and a reason from column left on, and moves to
// further lines what does not fit.
func (t Terminal) lastColumns(name, reason string, left, nameWidth int) string {
	const indent = len("999 MiB  ")
	padded, newLine := pad(name, nameWidth)+"  ", "\n"+strings.Repeat(" ", indent)
	if t.Columns == 0 || left+cells(padded)+cells(reason) <= t.Columns {
		return padded + t.Paint(Dim, reason)
	}
	if left+cells(name) > t.Columns {
		name = newLine + t.Wrap(name, indent)
	}
	return name + newLine + t.Paint(Dim, t.Wrap(reason, indent))
}

// kind returns the word in the column KIND.
func kind(e control.Entry) string {
	switch e.Type {
	case "directory":
		return "dir"
	case "socket":
		return "socket"
	}
	return cmp.Or(e.Class, "-")
}

func why(e control.Entry) string {
	facts := []string{reason(e)}
	if e.Set != nil && e.Set.KeptBy != nil {
		facts[0] += ": " + text.Escape(e.Set.KeptBy.Exact())
	}
	if e.Set != nil {
		facts = append(facts, fmt.Sprint("in a set of ", e.Set.Files))
	}
	if e.Scratch {
		facts = append(facts, "scratch")
	}
	if !e.Expires.IsZero() {
		facts = append(facts, "expires "+e.Expires.Local().Format(time.DateTime))
	}
	return strings.Join(facts, "; ")
}

func reason(e control.Entry) string {
	if e.State != control.StateHeld || len(e.Holders) == 0 {
		return text.Escape(e.Reason)
	}
	const most = 3
	var shown []string
	for _, p := range e.Holders[:min(len(e.Holders), most)] {
		if p.Inherited {
			shown = append(shown, "inherited by")
		}
		shown = append(shown, process(p))
	}
	if e.Holding > most {
		shown = append(shown, fmt.Sprintf("+%d", e.Holding-most))
	}
	return strings.Join(shown, " ")
}

// Total sums a listing up in one line.
func Total(by control.ByState) string {
	if by == (control.ByState{}) {
		return "no files or segments"
	}
	return fmt.Sprintf("%d held (%s), %d orphaned (%s), %d kept (%s)", by.Held.Count, text.Size(by.Held.Bytes),
		by.Orphan.Count, text.Size(by.Orphan.Bytes), by.Kept.Count, text.Size(by.Kept.Bytes))
}

// Screen returns what redraws the terminal with frame, as far as that fits.
func (t Terminal) Screen(frame string) string {
	if t.Rows == 0 {
		return frame + "\n"
	}
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if last := t.Rows - 2; len(lines) > last+1 && last >= 0 {
		lines = append(lines[:last], t.Paint(Dim, "... and "+text.Count(len(lines)-last, "more line")))
	}
	const home, clearLine, clearRest = "\x1b[H", "\x1b[K", "\x1b[J"
	return home + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + clearRest
}
