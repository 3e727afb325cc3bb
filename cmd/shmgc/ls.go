package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/base/text"
	"shmgc/internal/cli/filter"
	"shmgc/internal/cli/view"
	"shmgc/internal/control"
	"shmgc/internal/linux/mounts"
)

func init() { commands = append(commands, lsCommand) }

// lister is what ls was asked for.
type lister struct {
	scope
	chosen                 filter.Filter
	asJSON, redraw, expand bool
}

func lsCommand() *cobra.Command {
	var l lister
	cmd := &cobra.Command{
		Use:   "ls [DIR]",
		Short: "List files and segments, who holds them, and why they stay",
		Long: `List every file below DIR (default /dev/shm) and every tracked SysV segment,
largest first. Each is in one of three states:

    held    a holder is alive, or the kernel says it is still open or mapped
    orphan  nobody needs it, and it is waiting out its grace
    kept    it stays whoever dies; WHY gives the reason

In a terminal, a large directory or family of names takes one line for each
state and owner. Only root and a file's owner see its holders.

` + timeHelp + ` It is compared with the
time of the last modification.

` + whereHelp,
		Example: "  shmgc ls --state orphan --user alice\n  shmgc ls --older-than 2d --expand\n  shmgc ls --where prod/web-0",
		Args:    cobra.MaximumNArgs(1),
	}
	readFilter := addFilterFlags(cmd.Flags(), filter.EntryStates)
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if l.chosen, err = readFilter(); err != nil {
			return err
		}
		if err = l.read(args); err != nil {
			return err
		}
		if err = l.learn(); err != nil && (!errors.Is(err, control.ErrNoWatcher) || len(control.Jobs()) == 0) {
			return err
		}
		debug.SetGCPercent(40) // by default the garbage grows as large as the listing
		for ; ; time.Sleep(time.Second) {
			if err := l.list(); err != nil || !l.redraw {
				return err
			}
		}
	}
	cmd.Flags().BoolVar(&l.asJSON, "json", false, "print a JSON array")
	cmd.Flags().BoolVarP(&l.redraw, "watch", "w", false, "redraw every second")
	cmd.Flags().BoolVarP(&l.expand, "expand", "x", false, "give each name a line, as in a pipe")
	l.addFlags(cmd.Flags())
	cmd.Flags().Lookup("all").Usage += ", and your own jobs under shmgc run"
	return cmd
}

// walk is control.Walk. Everywhere also has this user's jobs.
func (l *lister) walk(visit func(control.Entry)) error {
	err := control.Walk(l.dir, visit)
	if l.dir != control.Everywhere || err != nil && !errors.Is(err, control.ErrNoWatcher) {
		return err
	}
	for _, job := range control.Jobs() {
		err = control.Walk(job.Socket, func(e control.Entry) {
			e.Where = job.Name
			visit(e)
		})
		if err != nil && control.Ping(job.Socket) == nil {
			return err
		}
		err = nil // it may have ended meanwhile
	}
	return err
}

func (l *lister) list() error {
	var listing view.Listing
	err := l.walk(func(e control.Entry) {
		if l.places.Passes(e.Place) && l.chosen.Entry(e) {
			listing.Add(e)
		}
	})
	if err == nil && !l.redraw {
		err = l.checkMatched(false)
	}
	if err != nil {
		return err
	}
	listing.Sort()
	total := view.Total(listing.Total())
	if listing.Len() == 0 && l.chosen.IsSet() {
		total += " match"
	}
	if unmatched := l.places.Unmatched(); l.redraw && len(unmatched) > 0 {
		total += "; nothing is named " + text.Escape(strings.Join(unmatched, ", ")) + " so far"
	}
	out, terminal := bufio.NewWriterSize(os.Stdout, 64<<10), view.Of(os.Stdout)
	switch {
	case l.asJSON:
		if err := view.JSONArray(out, listing.All()); err != nil {
			return err
		}
	case l.redraw:
		var frame strings.Builder
		fmt.Fprintln(&frame, terminal.Wrap(time.Now().Format(time.TimeOnly)+"  "+total, 0))
		l.table(&frame, terminal, &listing)
		fmt.Fprint(out, terminal.Screen(frame.String()))
	default:
		l.table(out, terminal, &listing)
		fmt.Fprintln(out, terminal.Wrap(total, 0))
	}
	return out.Flush()
}

func (l *lister) table(w io.Writer, terminal view.Terminal, listing *view.Listing) {
	if l.expand || terminal.Columns == 0 {
		terminal.List(w, listing.All(), time.Now())
		return
	}
	// Whoever names a subdirectory wants to see the names in it.
	place, err := mounts.At(l.dir)
	terminal.RolledUp(w, listing.All(), err != nil || place.Top, time.Now())
}
