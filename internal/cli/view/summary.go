package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

// Review is what shmgc summary shows.
type Review struct {
	DryRun bool      `json:"dry_run"` // it is still on, somewhere
	Since  time.Time `json:"since"`   // the start of the daemon
	// Opened is what was opened after it would have gone, most often first.
	Opened      []control.Group `json:"opened_after"`
	OpenedTotal control.Usage   `json:"opened_after_total"`
	// Gone is what would have gone, most bytes first.
	Gone      []control.Group `json:"would_collect"`
	GoneTotal control.Usage   `json:"would_collect_total"`

	onlyIn string // names where the dry run is, unless that is everywhere
}

// ReviewOf sorts the rows of a summary.
func ReviewOf(groups []control.Group, status control.Status) Review {
	r := Review{DryRun: status.DryRun || status.DryRuns > 0, Since: status.Mounted, Opened: []control.Group{}, Gone: []control.Group{}}
	r.onlyIn = dryRuns(status)
	for _, g := range groups {
		rows, total := &r.Gone, &r.GoneTotal
		if g.Opened {
			rows, total = &r.Opened, &r.OpenedTotal
		}
		*rows = append(*rows, g)
		total.Count += g.Count
		total.Bytes += g.Bytes
	}
	slices.SortStableFunc(r.Opened, func(a, b control.Group) int { return cmp.Compare(b.Count, a.Count) })
	slices.SortStableFunc(r.Gone, func(a, b control.Group) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count))
	})
	return r
}

// Summary writes a Review. remount is the command that changes options, up to its -o.
func (t Terminal) Summary(w io.Writer, r Review, remount []string, now time.Time) {
	say := func(c Colour, format string, args ...any) {
		fmt.Fprintln(w, t.Paint(c, t.Wrap(fmt.Sprintf(format, args...), 0)))
	}
	started := fmt.Sprintf("since the daemon started, %s ago", text.Age(now.Sub(r.Since)))
	if r.onlyIn != "" {
		say(Yellow, "dry_run is on only in %s. What is collected elsewhere is not counted here.", r.onlyIn)
	}
	switch {
	case len(r.Gone)+len(r.Opened) == 0 && r.DryRun:
		say("", "Nothing would have gone %s.", started)
		return
	case len(r.Gone)+len(r.Opened) == 0:
		say("", "No dry run has reported anything %s, and dry_run is off. To start one%s:", started, reach(remount))
		fmt.Fprintln(w, t.command(remount, "dry_run"))
		return
	case len(r.Opened) == 0:
		say(Green, "Nothing was opened after it would have gone.")
	default:
		say(Red, "Opened after it would have gone, which is the sign of a mistake: %s", text.Count(r.OpenedTotal.Count, "time"))
	}
	asked := map[place.Place]bool{}
	for _, g := range r.Opened {
		fmt.Fprintln(w)
		t.mistake(w, g, remount, asked)
	}
	fmt.Fprintln(w)
	say(Bold, "Would have gone %s: %d (%s)", started, r.GoneTotal.Count, text.Size(r.GoneTotal.Bytes))
	t.groups(w, r.Gone)
	if slices.ContainsFunc(r.Gone, func(g control.Group) bool { return g.Folded }) {
		say(Dim, "(others) has all that there was no room to tell apart.")
	}
	if !r.DryRun {
		say(Yellow, "dry_run is off now, and what is collected is not counted here.")
	}
}

// reach says how far a command goes, where that is not plain.
func reach(remount []string) string {
	if slices.Contains(remount, "--all") {
		return " on the whole node"
	}
	return ""
}

// mistake writes a row of what was opened. asked has the workloads whose Ask is written already.
func (t Terminal) mistake(w io.Writer, g control.Group, remount []string, asked map[place.Place]bool) {
	const indent = 4
	detail := func(format string, args ...any) {
		fmt.Fprintf(w, "%*s%s\n", indent, "", t.Wrap(fmt.Sprintf(format, args...), indent))
	}
	fmt.Fprintln(w, t.Paint(Bold, t.Wrap(patternOf(g), 0)))
	detail("opened %s; made by %s as %s; makers: %s",
		text.Count(g.Count, "time"), text.Escape(g.Program), ownerOf(g), endings(g.Makers)+ways(g))
	by := "a process that could not be identified"
	if g.By != nil {
		by = process(*g.By) + " as " + userName(g.By.UID)
	}
	detail("last on %s: %s, by %s", g.Last.Local().Format(time.DateTime), text.Escape(g.Example.Exact()), by)
	switch {
	case g.InForce != "":
		detail("%s prevents it, and is set now.", text.Escape(g.InForce))
	case len(g.Prevent) == 0:
		detail("No option names these segments. Keep each with: shmgc pin sysv:ID")
	default:
		lead := "To prevent it"
		if g.Ask != nil {
			ask(w, g, asked, detail)
			lead = "or"
		}
		if g.Workload.Pod != "" { // the next rollout would undo a remount
			detail("%s for every pod, add to the options of the watcher's chart or unit: %s", lead, text.Escape(strings.Join(g.Prevent, " or ")))
			return
		}
		lead += reach(remount)
		for _, option := range g.Prevent {
			detail("%s:", lead)
			fmt.Fprintln(w, t.command(remount, option))
			lead = "or"
		}
	}
}

func ask(w io.Writer, g control.Group, asked map[place.Place]bool, detail func(string, ...any)) {
	workload := control.WorkloadOf(g.Place)
	lead := "To prevent it in " + text.Escape(workload.Label()) + " alone"
	where, lines := asking(g.Workload, *g.Ask)
	switch {
	case asked[workload]:
		detail("%s, set %s as above,", lead, g.Ask.Name)
	case g.Ask.Adds:
		detail("%s, add this to its %s, after a comma:", lead, g.Ask.Name)
		fmt.Fprintln(w, pasteIndent+text.Escape(g.Ask.Value))
	default:
		detail("%s, set this %s, and start it anew:", lead, where)
		fmt.Fprintln(w, pasteIndent+strings.Join(lines, "\n"+pasteIndent))
	}
	asked[workload] = true
}

const pasteIndent = "      "

// command returns a command that sets an option, for pasting into a shell. It is
// broken between words only, and with a backslash.
func (t Terminal) command(remount []string, option string) string {
	name, value, hasValue := strings.Cut(option, "=")
	if hasValue {
		option = name + "=" + ShellWord(value)
	}
	start, last := pasteIndent+strings.Join(remount, " "), "-o remount,"+option
	if t.Columns > 0 && cells(start+" "+last) > t.Columns {
		return start + " \\\n" + pasteIndent + last
	}
	return start + " " + last
}

// ShellWord returns what a shell reads as the one word s.
func ShellWord(s string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:"
	switch escaped := text.Escape(s); {
	case strings.Trim(s, plain) == "" && s != "":
		return s
	case escaped != s:
		return "$'" + strings.ReplaceAll(escaped, "'", `\'`) + "'"
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// groups writes the table of what would have gone.
func (t Terminal) groups(w io.Writer, groups []control.Group) {
	const start = "%7s  %7v  %s  %s  "
	programs, owners, patterns := len("PROGRAM"), len("OWNER"), len("PATTERN")
	for _, g := range groups {
		programs, owners = max(programs, min(cells(text.Escape(g.Program)), 15)), max(owners, min(cells(ownerOf(g)), 12))
	}
	room := t.roomForNames(len(fmt.Sprintf(start, "", "", "", "")) + programs + owners)
	for _, g := range groups {
		if cells(patternOf(g)) <= room {
			patterns = max(patterns, cells(patternOf(g)))
		}
	}
	fmt.Fprintln(w, t.Paint(Bold, fmt.Sprintf(start+"%s  MAKERS", "SIZE", "COUNT", pad("PROGRAM", programs), pad("OWNER", owners), pad("PATTERN", patterns))))
	for _, g := range groups {
		left := fmt.Sprintf(start, text.Size(g.Bytes), g.Count, pad(text.Escape(g.Program), programs), pad(ownerOf(g), owners))
		if t.Columns > 0 && cells(left) > t.Columns {
			left = t.Wrap(left, 0)
		}
		fmt.Fprintln(w, left+t.lastColumns(patternOf(g), endings(g.Makers)+ways(g), cells(left), patterns))
	}
}

func patternOf(g control.Group) string {
	name := located(g.Place, control.NameOf(g.Pattern))
	if g.Kind == control.KindDirectory || g.Kind == control.KindSocket {
		name += " (" + g.Kind + ")"
	}
	if g.Folded {
		name += " (others)"
	}
	return name
}

func ownerOf(g control.Group) string {
	if g.UID == nil {
		return "*"
	}
	return userName(*g.UID)
}

// endings returns "3 killed, 1 exited".
func endings(e control.Ends) string {
	var parts []string
	for i, count := range []int64{e.Killed, e.Failed, e.Exited, e.Unknown} {
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", []string{"killed", "failed", "exited", "unknown"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}

// ways returns "; 3 in sets; 1 expired", or "".
func ways(g control.Group) (all string) {
	for i, count := range []int64{g.InSets, g.Scratch, g.Expired} {
		if count > 0 {
			all += fmt.Sprint("; ", count, " ", []string{"in sets", "scratch", "expired"}[i])
		}
	}
	return all
}
