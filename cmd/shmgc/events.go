package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"shmgc/internal/base/text"
	"shmgc/internal/cli/filter"
	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

func init() { commands = append(commands, eventsCommand) }

// followEvery is how often -f asks. Asking, rather than being sent events, means
// that a reader can never hold the daemon up or keep the mount busy.
const followEvery = 100 * time.Millisecond

// eventPrinter is what events was asked for, and how far it has got.
type eventPrinter struct {
	scope
	story  filter.Story
	chosen filter.Filter
	asJSON bool

	cursor  uint64
	printed int
}

func eventsCommand() *cobra.Command {
	var p eventPrinter
	var follow bool
	cmd := &cobra.Command{
		Use:   "events [DIR | FILE | sysv:ID]",
		Short: "Show what was removed, who made it and who died",
		Long: `Show the recent events at DIR (default /dev/shm), oldest first. Name a file, a
subdirectory or a segment to see only its events, even if it is gone.
These are the states of an event:

    collect        removed after its last holder died and its grace had passed
    reclaim        removed during its grace: its name or space was wanted
    would collect  a dry run's collect or reclaim: nothing was removed
    reopen         opened after a dry run said that it would have gone
    forgive        an unlink of a name that was already gone succeeded
    unlink_held    a program removed a file that a stranger held
    refuse         guard refused to unlink a file that another process holds
    sweep          removed at the request of shmgc sweep
    lost           this many events left the history before they were read

Root sees all events, and a user those of their own files.

` + timeHelp + "\n\n" + whereHelp + ` A FILE is then as they see it.`,
		Example: "  shmgc events /dev/shm/index\n  shmgc events --user alice --since yesterday --state collect,reclaim\n  shmgc events --where 'prod/*' --follow",
		Args:    cobra.MaximumNArgs(1),
	}
	readFilter := addFilterFlags(cmd.Flags(), filter.EventTypes)
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if p.chosen, err = readFilter(); err != nil {
			return err
		}
		if err = p.readStory(args); err != nil {
			return err
		}
		if err = p.printNew(); err != nil {
			return err
		}
		if err = p.checkMatched(follow); err == nil && !follow {
			return p.endStory()
		}
		for err == nil {
			time.Sleep(followEvery)
			err = p.printNew()
		}
		return err
	}
	cmd.Flags().BoolVar(&p.asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new events")
	p.addFlags(cmd.Flags())
	return cmd
}

// readStory takes in the arguments. With --where they name a file in those containers.
func (p *eventPrinter) readStory(args []string) (err error) {
	if len(p.globs) > 0 && len(args) > 0 {
		if p.story, err = filter.StoryEverywhere(args[0], defaultDir); err != nil {
			return usage(err)
		}
		args = nil
	}
	if err = p.read(args); err != nil {
		return err
	}
	p.story.Dir = p.dir
	if len(args) > 0 && args[0] != "" {
		p.story, err = filter.StoryOf(args[0], defaultDir)
		return err
	}
	return p.learn()
}

func (p *eventPrinter) printNew() error {
	events, next, err := control.Events(p.story.Dir, p.cursor)
	if err != nil {
		return err
	}
	p.cursor = next
	var out bytes.Buffer
	terminal, showsAll := view.Of(os.Stdout), p.story.Name == "" && !p.chosen.IsSet() && !p.places.IsSet()
	for _, e := range events {
		isHere := p.places.Passes(e.Place) || e.Type == control.EventLost
		isShown := showsAll || isHere && p.chosen.Event(e) && p.story.Event(e)
		switch {
		case !isShown && e.Type == control.EventLost:
			note("%s left the history, and could not be searched", text.Count(e.Lost, "older event"))
			continue
		case !isShown:
			continue
		case !p.asJSON:
			terminal.Event(&out, e)
		default:
			if err := view.JSON(&out, e); err != nil {
				return err
			}
		}
		p.printed++
	}
	_, err = out.WriteTo(os.Stdout)
	return err
}

// endStory tells people how things stand with the name that they asked about.
func (p *eventPrinter) endStory() error {
	if p.story.Name == "" || p.asJSON {
		return nil
	}
	if p.printed == 0 && !p.chosen.IsSet() {
		note("no event that you may see names %s; a file that its own program removes leaves none", text.Escape(p.story.Name))
	}
	if info, err := os.Lstat(p.story.Path); err != nil || info.IsDir() {
		return nil
	}
	dir, base := filepath.Split(p.story.Path)
	return control.Walk(filepath.Clean(dir), func(e control.Entry) {
		if e.Kind == control.KindFile && e.Exact() == base {
			view.Of(os.Stdout).Standing(os.Stdout, e)
		}
	})
}

// note says something on stderr that is no part of a command's output.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, view.Of(os.Stderr).Wrap("shmgc: note: "+fmt.Sprintf(format, args...), 0))
}
