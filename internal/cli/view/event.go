package view

import (
	"fmt"
	"io"
	"strings"
	"time"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

var eventColours = map[string]Colour{
	control.EventCollect: Green, control.EventReclaim: Green, control.EventForgive: Cyan, control.EventUnlinkHeld: Red,
	control.EventRefuse: Yellow, control.EventReopen: Red, control.EventSweep: Green,
}

const typeWidth = len("would collect")

// Event writes an event. In a pipe that is one line.
func (t Terminal) Event(w io.Writer, e control.Event) {
	at := t.Paint(Dim, e.Time.Local().Format(time.DateTime))
	if e.Type == control.EventLost {
		lost := t.Wrap(text.Count(e.Lost, "event")+" left the history before being read", len(time.DateTime)+typeWidth+4)
		fmt.Fprintf(w, "%s  %s  %s\n", at, t.Paint(Yellow, pad(e.Type, typeWidth)), lost)
		return
	}
	var facts []string
	what, colour := e.Type, eventColours[e.Type]
	if e.DryRun && e.Type != control.EventReopen {
		what, colour = "would "+e.Type, Yellow
		facts = append(facts, "dry run, not removed")
	}
	if m := e.Maker; m != nil {
		made := fmt.Sprintf("made by %s as %s", process(*m), userName(m.UID))
		if len(m.Cgroup) > 1 {
			made += " in " + text.Escape(m.Cgroup)
		}
		facts = append(facts, made)
	}
	if e.Kind == control.KindDirectory || e.Kind == control.KindSocket {
		facts = append(facts, "a "+e.Kind)
	} else if e.Class == control.ClassPlain {
		facts = append(facts, "a plain file")
	} else if e.Class != "" {
		facts = append(facts, "a "+e.Class)
	}
	if e.Scratch {
		facts = append(facts, "scratch")
	}
	if e.Expired {
		facts = append(facts, "expired")
	}
	if set := e.Set; set != nil && set.Oldest != nil && set.Oldest.Exact() != e.Exact() {
		facts = append(facts, fmt.Sprintf("in a set of %d with %s", set.Files, text.Escape(set.Oldest.Exact())))
	} else if set != nil {
		facts = append(facts, fmt.Sprintf("in a set of %d", set.Files))
	}
	if e.Heir != nil {
		facts = append(facts, "inherited by "+process(*e.Heir))
	}
	switch h := e.LastHolder; {
	case h == nil:
	case e.Type == control.EventUnlinkHeld, e.Type == control.EventRefuse:
		facts = append(facts, "held by "+process(*h))
	case h.Ended != "":
		facts = append(facts, fmt.Sprintf("last holder %s ended with %s", process(*h), h.Ended))
	default:
		facts = append(facts, "last holder "+process(*h))
	}
	switch {
	case e.By == nil:
	case e.Type == control.EventReclaim:
		facts = append(facts, "in the way of "+process(*e.By))
	case e.Type == control.EventReopen:
		facts = append(facts, fmt.Sprintf("opened by %s after it would have gone", process(*e.By)))
	case e.Type == control.EventSweep:
		facts = append(facts, "swept by "+process(*e.By))
	case e.Type == control.EventRefuse:
		facts = append(facts, fmt.Sprintf("guard refused an unlink by %s as %s", process(*e.By), userName(e.By.UID)))
	default:
		facts = append(facts, "unlinked by "+process(*e.By))
	}
	const indent = 4
	detail, gap := strings.Join(facts, "; "), "  "
	if t.Columns > 0 {
		detail, gap = t.Wrap(detail, indent), "\n"+strings.Repeat(" ", indent)
	}
	if detail == "" {
		gap = ""
	}
	const beforeName = len(time.DateTime) + typeWidth + len("  999 MiB    ")
	name := located(e.Place, e.Name)
	if t.Columns > 0 && beforeName+cells(name) > t.Columns {
		name = "\n" + strings.Repeat(" ", indent) + t.Wrap(name, indent)
	}
	fmt.Fprintf(w, "%s  %s  %7s  %s%s%s\n", at, t.Paint(colour, pad(what, typeWidth)), text.Size(e.Size), name, gap, detail)
}
