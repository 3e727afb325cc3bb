package main

import (
	"time"

	"github.com/spf13/pflag"

	"shmgc/internal/cli/filter"
)

const timeHelp = `A TIME is how long ago (90m, 2d, '3 hours ago') or a local time (today,
yesterday, 14:30, 2026-03-01, '2026-03-01 14:30').`

// addFilterFlags adds the flags by which ls and events choose what to show. It
// returns the function that reads them.
func addFilterFlags(flags *pflag.FlagSet, known filter.Vocabulary) func() (filter.Filter, error) {
	users := flags.StringArrayP("user", "u", nil, "only what `USER` owns: names or ids, with commas")
	states := flags.StringArrayP("state", "s", nil, "only these `STATES`, with commas")
	flags.String("since", "", "only from `TIME` on")
	flags.String("until", "", "only up to `TIME`")
	flags.String("older-than", "", "only before `TIME`")
	synonyms := map[string]string{"owner": "user", "uid": "user", "type": "state", "event": "state", "newer-than": "since"}
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if meant, ok := synonyms[name]; ok {
			name = meant
		}
		return pflag.NormalizedName(name)
	})
	given := func(name string) *string {
		if !flags.Changed(name) {
			return nil
		}
		return new(flags.Lookup(name).Value.String())
	}
	return func() (filter.Filter, error) {
		words := filter.Words{Users: *users, States: *states, Since: given("since"), Until: given("until"), OlderThan: given("older-than")}
		chosen, err := filter.Parse(words, known, time.Now())
		if err != nil {
			return chosen, usage(err)
		}
		return chosen, nil
	}
}
