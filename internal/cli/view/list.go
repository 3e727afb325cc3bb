package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

// Sort puts the largest first.
func Sort(entries []control.Entry) {
	slices.SortFunc(entries, func(a, b control.Entry) int {
		if a.Size != b.Size {
			return cmp.Compare(b.Size, a.Size)
		}
		return cmp.Compare(a.Name.Name, b.Name.Name)
	})
}

// located returns a name for people, with its container if it has one.
func located(where string, name control.Name) string {
	if where == "" {
		return text.Escape(name.Exact())
	}
	return "[" + text.Escape(where) + "] " + text.Escape(name.Exact())
}

// minWhy is the room that the last column keeps, however long the names are.
const minWhy = 18

// List writes entries as a table. Nothing is cut off: a reason that does not
// fit goes on the next line.
func (t Terminal) List(w io.Writer, entries []control.Entry, now time.Time) {
	if len(entries) == 0 {
		return
	}
	names, owners, longest := make([]string, len(entries)), len("OWNER"), len("NAME")
	for i, e := range entries {
		names[i] = located(e.Where, e.Name)
		if e.Type == "directory" {
			names[i] += "/"
		}
		owners = max(owners, cells(userName(e.UID)))
	}
	left, room := len("999 MiB  orphan  segment   99s  ")+owners+2, 48
	if t.Columns > 0 {
		room = t.Columns - left - 2 - minWhy
	}
	for _, name := range names {
		if cells(name) <= room { // a longer one sticks out of the column
			longest = max(longest, cells(name))
		}
	}
	fmt.Fprintln(w, t.Paint(Bold, fmt.Sprintf("%7s  %-6s  %-7s  %4s  %s  %s  WHY", "SIZE", "STATE", "KIND", "AGE", pad("OWNER", owners), pad("NAME", longest))))
	for i, e := range entries {
		fmt.Fprintf(w, "%7s  %s  %-7s  %4s  %s  %s\n", text.Size(e.Size), t.Paint(stateColours[e.State], pad(e.State, 6)),
			kind(e), text.Age(now.Sub(e.Modified)), pad(userName(e.UID), owners), t.lastColumns(names[i], why(e), left, longest))
	}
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
func Total(entries []control.Entry) string {
	var by control.ByState
	for _, e := range entries {
		by.Add(e.State, e.Allocated)
	}
	if len(entries) == 0 {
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
