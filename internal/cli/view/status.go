package view

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

// Status writes the page of shmgc status.
func (t Terminal) Status(w io.Writer, dir string, s control.Status, now time.Time) {
	const indent = 11
	row := func(label, value string) { fmt.Fprintf(w, "%s%s\n", pad(label, indent), t.Wrap(value, indent)) }
	rows := func(label string, values []string) {
		for _, value := range values {
			row(label, value)
			label = ""
		}
	}

	started := "mounted"
	if s.Engine == control.EngineWatch {
		started = "started"
	}
	title := text.Escape(cmp.Or(dir, strings.Join(s.Where, ", "), "every /dev/shm"))
	fmt.Fprintf(w, "%s  shmgc %s, %s %s ago\n", t.Paint(Bold, title), s.Version, started, text.Age(now.Sub(s.Mounted)))
	if s.Lingering {
		row("stopped", "It serves only those who still have the mount, and collects nothing.")
	}
	switch {
	case s.Engine == control.EngineWatch && s.ProcessFeed:
		row("engine", "watch, with the process feed")
	case s.Engine == control.EngineWatch:
		row("engine", "watch, without the process feed. "+control.NoFeedCost)
	case s.Passthrough:
		row("data path", fmt.Sprintf("passthrough, on a %s tmpfs", s.Store))
	default:
		row("data path", fmt.Sprintf("cached (no passthrough), on a %s tmpfs", s.Store))
	}
	row("daemon", fmt.Sprintf("supervisor %d, worker %d, %s; watching %s",
		s.SupervisorPID, s.WorkerPID, text.Count(s.WorkerRestarts, "restart"), text.Count(s.Holders, "holder")))
	if s.ExitStatusFrom == "none" {
		row("exits", "This kernel does not tell the daemon how a process ended. "+control.UnknownEndCost+" See shmgc doctor.")
	}
	row("options", optionList(s.Options))
	fmt.Fprintln(w)
	if len(s.Where) == 0 || len(s.Watched) > 0 {
		t.space(w, s)
		fmt.Fprintln(w)
	}

	sums := s.Totals
	collected := Amount(sums.CollectedFiles, sums.CollectedSegments)
	if sums.Reclaimed.Count > 0 {
		collected += fmt.Sprintf(", %d of them early, to make way", sums.Reclaimed.Count)
	}
	row("collected", collected)
	if sums.CollectedDirectories+sums.CollectedSockets > 0 {
		row("", fmt.Sprintf("and %s and %s", text.Count(sums.CollectedDirectories, "directory"), text.Count(sums.CollectedSockets, "socket")))
	}
	if s.DryRun || s.DryRuns > 0 || sums.WouldCollect.Count > 0 {
		would := fmt.Sprintf("would have collected %d (%s)", sums.WouldCollect.Count, text.Size(sums.WouldCollect.Bytes))
		if sums.Reopened > 0 {
			would += ", with " + text.Count(sums.Reopened, "open") + " afterwards"
		}
		if s.DryRuns > 0 {
			would = "only in " + dryRuns(s) + ": " + would
		}
		row("dry run", would+"; see shmgc summary")
	}
	if sums.Swept.Count > 0 {
		row("swept", fmt.Sprintf("%d (%s)", sums.Swept.Count, text.Size(sums.Swept.Bytes)))
	}
	ofHeld := fmt.Sprintf("%d of a file that another process held", sums.UnlinkedWhileHeld)
	unlinks := fmt.Sprintf("%d forgiven, %s", sums.Forgiven, ofHeld)
	if sums.Refused > 0 {
		unlinks += fmt.Sprintf(", %d refused by guard", sums.Refused)
	}
	// A watcher forgives only under the shim.
	if s.Engine != control.EngineWatch || sums.Forgiven > 0 {
		row("unlinks", unlinks)
	} else {
		row("unlinks", ofHeld)
	}
	if u := s.UntrackedSegments; u.Count > 0 {
		row("untracked", fmt.Sprintf("%s (%s) that nobody tracks; see shmgc sweep", text.Count(u.Count, "SysV segment"), text.Size(u.Bytes)))
	}
	rows("users", users(s.Users))
	fleet(rows, s, dir != control.Everywhere || len(s.Where) > 0)
	rows("leakers", leakers(s.Leakers))
	for _, warning := range s.Warnings {
		fmt.Fprintf(w, "%s%s\n", t.Paint(Red, pad("warning", indent)), t.Wrap(text.Escape(warning), indent))
	}
}

func users(all []control.User) (lines []string) {
	for _, u := range all {
		lines = append(lines, fmt.Sprintf("%s: %s", userName(u.UID), Amount(u.Files, u.Segments)))
	}
	return lines
}

func leakers(all []control.Leaker) (lines []string) {
	for _, l := range all {
		line := fmt.Sprintf("%7s  %s (%s), %s", text.Size(l.Bytes), text.Escape(l.Comm), userName(l.UID), text.Count(l.Count, "leak"))
		if l.Label() != "" {
			line += " in " + text.Escape(l.Label())
		}
		lines = append(lines, line)
	}
	return lines
}

// dryRuns names each tmpfs that has asked for a dry run, or else counts them. It returns "" if none or all have one.
func dryRuns(s control.Status) string {
	if s.DryRuns == 0 {
		return ""
	}
	var names []string
	for _, one := range s.Watched {
		if one.DryRun {
			names = append(names, text.Escape(one.Label()))
		}
	}
	return cmp.Or(someOf(names), text.Count(s.DryRuns, "container"))
}

// space writes the bar and its legend. Segments take no room in the store, so
// they are in the legend only.
func (t Terminal) space(w io.Writer, s control.Status) {
	const length = 60
	parts := []struct {
		mark, state     string
		files, segments control.Usage
	}{
		{"#", control.StateHeld, s.Files.Held, s.Segments.Held},
		{"!", control.StateOrphan, s.Files.Orphan, s.Segments.Orphan},
		{"=", control.StateKept, s.Files.Kept, s.Segments.Kept},
		// What is in use under no name, or was pinned open elsewhere.
		{"?", "", control.Usage{}, control.Usage{}},
	}
	named := s.Files.Held.Bytes + s.Files.Orphan.Bytes + s.Files.Kept.Bytes
	parts[3].files.Bytes = max(s.Size-s.Free-named, 0)
	var bar, legend strings.Builder
	left := length
	for i, p := range parts {
		n := 0
		if p.files.Bytes > 0 { // whatever is there gets a cell, and leaves one for each that follows
			n = max(min(int(float64(p.files.Bytes)/float64(max(s.Size, named))*length+0.5), left-(len(parts)-1-i)), 1)
		}
		left -= n
		paint := func(s string) string { return t.Paint(stateColours[p.state], s) }
		bar.WriteString(paint(strings.Repeat(p.mark, n)))
		if p.state != "" {
			fmt.Fprintf(&legend, " %s  %s\n", paint(p.mark+" "+pad(p.state, 6)), Amount(p.files, p.segments))
		} else if n > 0 {
			fmt.Fprintf(&legend, " ? other   %s in files that are unlinked but still open\n", text.Size(p.files.Bytes))
		}
	}
	size, free := "no size limit", "unlimited"
	if s.Size > 0 {
		size, free = text.Size(s.Size), text.Size(s.Free)
	}
	fmt.Fprintf(w, "[%s%s] %s\n%s . free    %s\n", bar.String(), t.Paint(Dim, strings.Repeat(".", max(left, 0))), size, legend.String(), free)
}
