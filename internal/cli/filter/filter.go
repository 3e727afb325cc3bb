// Package filter chooses among the entries of shmgc ls and the events of shmgc
// events. It reads users, states and times as people type them.
package filter

import (
	"fmt"
	"maps"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"shmgc/internal/control"
)

// Words are the values of the flags. A nil one was not given.
type Words struct {
	Users, States           []string // each may be a list with commas
	Since, Until, OlderThan *string
}

// Filter lets everything pass for which nothing is set.
type Filter struct {
	users        []uint32
	states       []string
	since, until time.Time
}

// Vocabulary has the states that a command knows, and other words for each.
type Vocabulary map[string][]string

// wouldGo stands for the collect and reclaim events of a dry run.
const wouldGo = "would_collect"

// The vocabularies of ls and of events.
var (
	EntryStates = Vocabulary{
		control.StateHeld:   {"hold"},
		control.StateOrphan: {"orphaned", "orphans"},
		control.StateKept:   {"keep"},
	}
	EventTypes = Vocabulary{
		control.EventCollect:    {"collected"},
		control.EventReclaim:    {"reclaimed"},
		wouldGo:                 {"would", "would_reclaim", "dry_run"},
		control.EventReopen:     {"reopened"},
		control.EventForgive:    {"forgiven"},
		control.EventUnlinkHeld: {"unlinked_held"},
		control.EventRefuse:     {"refused"},
		control.EventSweep:      {"swept"},
		control.EventLost:       nil,
	}
)

// Parse returns the filter that words describe. An error names the flag and the word.
func Parse(words Words, known Vocabulary, now time.Time) (f Filter, err error) {
	for _, word := range split(words.Users) {
		uid, err := parseUser(word)
		if err != nil {
			return f, fmt.Errorf("--user: %w", err)
		}
		f.users = append(f.users, uid)
	}
	for _, word := range split(words.States) {
		state, err := known.find(word)
		if err != nil {
			return f, fmt.Errorf("--state: %w", err)
		}
		f.states = append(f.states, state)
	}
	return f, f.parseTimes(words, now)
}

func (f *Filter) parseTimes(words Words, now time.Time) (err error) {
	latest, flag := words.Until, "--until"
	if words.OlderThan != nil && latest != nil {
		return fmt.Errorf("--until %q and --older-than %q set the same limit; give one", *latest, *words.OlderThan)
	} else if words.OlderThan != nil {
		latest, flag = words.OlderThan, "--older-than"
	}
	if words.Since != nil {
		if f.since, _, err = parseTime(*words.Since, now); err != nil {
			return fmt.Errorf("--since: %w", err)
		}
	}
	if latest == nil {
		return nil
	}
	start, end, err := parseTime(*latest, now)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	f.until = end
	if words.OlderThan != nil {
		f.until = start
	}
	if f.until.Before(f.since) {
		return fmt.Errorf("--since %q is later than %s %q, so nothing could match", *words.Since, flag, *latest)
	}
	return nil
}

// split returns the items of lists. A stray comma is passed over, but an empty
// list is one empty item, so that an unset variable does not select everything.
func split(lists []string) (items []string) {
	for _, list := range lists {
		before := len(items)
		for item := range strings.SplitSeq(list, ",") {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
		if len(items) == before {
			items = append(items, "")
		}
	}
	return items
}

func parseUser(word string) (uint32, error) {
	number := word
	if u, err := user.Lookup(word); err == nil {
		number = u.Uid
	}
	uid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is no user in /etc/passwd; give a name from there, or the number that id -u prints", word)
	}
	return uint32(uid), nil
}

func (v Vocabulary) find(word string) (string, error) {
	plain := strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(word))
	for state, others := range v {
		if plain == state || slices.Contains(others, plain) {
			return state, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", word, strings.Join(slices.Sorted(maps.Keys(v)), ", "))
}

// IsSet reports whether f can leave anything out.
func (f Filter) IsSet() bool {
	return f.users != nil || f.states != nil || !f.since.IsZero() || !f.until.IsZero()
}

func (f Filter) passes(uid uint32, at time.Time) bool {
	return (f.users == nil || slices.Contains(f.users, uid)) && !at.Before(f.since) && (f.until.IsZero() || !at.After(f.until))
}

// Entry reports whether an entry passes, by its owner, its state and when it was modified.
func (f Filter) Entry(e control.Entry) bool {
	return f.passes(e.UID, e.Modified) && (f.states == nil || slices.Contains(f.states, e.State))
}

// Event reports whether an event passes. One that says how many were lost has no
// owner and no time of its own, and passes only if it is asked for.
func (f Filter) Event(e control.Event) bool {
	asked := slices.Contains(f.states, e.Type)
	if e.Type == control.EventLost {
		return asked
	}
	if e.DryRun && e.Type != control.EventReopen {
		asked = asked || slices.Contains(f.states, wouldGo)
	}
	return f.passes(e.UID, e.Time) && (f.states == nil || asked)
}
