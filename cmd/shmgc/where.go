package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"shmgc/internal/cli/filter"
	"shmgc/internal/cli/view"
	"shmgc/internal/control"
)

const whereHelp = `Under shmgc watch --all, --where chooses by a name as it is shown, a pod,
NAMESPACE/POD, 'NAMESPACE/*', NAMESPACE/POD/CONTAINER, a container, a unit or a
job's id. It fails if nothing has such a name.`

// scope is what ls, events, summary and status are to show: a directory, or what --all or --where chooses.
type scope struct {
	dir    string
	places *filter.Places

	all   bool
	globs []string
}

func (s *scope) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.all, "all", false, allHelp)
	flags.StringArrayVar(&s.globs, "where", nil, "only the containers that `GLOB` names; may repeat")
}

// read takes in the flags and the arguments.
func (s *scope) read(args []string) (err error) {
	if s.places, err = filter.ParsePlaces(s.globs); err != nil {
		return usage(err)
	}
	if s.places.IsSet() && len(args) > 0 {
		return usage(fmt.Errorf("--where takes no directory, and got %q; put each glob in quotes, after a --where of its own", args[0]))
	}
	s.dir, err = shownDir(args, s.all || s.places.IsSet())
	return err
}

// status describes the scope.
func (s *scope) status() (control.Status, error) {
	status, err := control.GetStatusWhere(s.dir, s.places.Globs)
	if s.places.IsSet() && errors.Is(err, control.ErrNoWatcher) {
		err = fmt.Errorf("%w, and only that has containers for --where to choose; for a mount or one watched tmpfs, name its directory instead", err)
	}
	return status, err
}

// learn asks which places --where can match, if it is given.
func (s *scope) learn() error {
	if !s.places.IsSet() {
		return nil
	}
	status, err := s.status()
	s.noteUnwatched(status)
	return err
}

// noteUnwatched says of the chosen places where nothing is collected that they will show no leaks.
func (s *scope) noteUnwatched(status control.Status) {
	if s.places.IsSet() {
		for _, line := range view.Unwatched(s.places.Learn(status), view.Few) {
			note("nothing is collected in %s", line)
		}
	}
}

// checkMatched fails if --where has matched nothing, unless the command goes on waiting for more.
// Otherwise it notes the globs that have not.
func (s *scope) checkMatched(waits bool) error {
	var unmatched []string
	for _, glob := range s.places.Unmatched() {
		unmatched = append(unmatched, view.ShellWord(glob))
	}
	if len(unmatched) == 0 {
		return nil
	}
	problem := fmt.Sprintf("--where %s matches no container, pod, unit or job", strings.Join(unmatched, ","))
	advice := "shmgc status --where '*' names them all, and a namespace is written 'NAME/*'"
	if os.Geteuid() != 0 {
		advice = "you see only those that have files or events of yours"
	}
	switch {
	case waits:
		note("%s so far; %s", problem, advice)
	case len(unmatched) < len(s.places.Globs):
		note("%s; %s", problem, advice)
	default:
		return fmt.Errorf("%s; %s", problem, advice)
	}
	return nil
}
