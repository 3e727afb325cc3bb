package view

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

// Few is how many lines a list of containers has, unless they were chosen.
const Few = 10

const seeAll = "; see --where '*'"

// fleet writes what a status says of each tmpfs. If those were chosen, it leaves none out.
func fleet(rows func(label string, values []string), s control.Status, areChosen bool) {
	most := Few
	if areChosen {
		most = math.MaxInt
	}
	rows("watched", largest(s.Watched, most))
	own := slices.DeleteFunc(slices.Clone(s.Watched), func(one control.Tmpfs) bool {
		return one.OptedOut || len(one.Wishes) == 0 && !areChosen
	})
	lines := grouped(own, most, func(one control.Tmpfs) (place.Place, string) { return one.Place, policy(one) })
	if len(lines) > 0 && !areChosen {
		lines = append(lines, "any other: the node's options")
	}
	rows("policy", lines)
	rows("unwatched", Unwatched(s.Unwatched, most))
}

// inUse returns the memory that the files of a tmpfs take. One without a limit does not tell it.
func inUse(one control.Tmpfs) int64 { return max(one.Size-one.Free, one.Files.Sum().Bytes) }

// largest returns a line for each tmpfs of those that take the most memory.
func largest(all []control.Tmpfs, most int) (lines []string) {
	takes := func(one control.Tmpfs) int64 { return inUse(one) + one.Segments.Sum().Bytes }
	all = slices.SortedStableFunc(slices.Values(all), func(a, b control.Tmpfs) int {
		return cmp.Or(cmp.Compare(takes(b), takes(a)), cmp.Compare(a.Label(), b.Label()))
	})
	var rest control.Usage
	for i, one := range all {
		if i >= most {
			rest.Add(takes(one))
			continue
		}
		line := fmt.Sprintf("%s: %s", text.Escape(one.Label()), text.Size(inUse(one)))
		if one.Size > 0 {
			line += " of " + text.Size(one.Size)
		}
		line += " in use"
		if segments := one.Segments.Sum(); segments.Count > 0 {
			line += ", and " + Amount(control.Usage{}, segments)
		}
		if one.OptedOut {
			line += ", opted out"
		}
		lines = append(lines, line)
	}
	if rest.Count > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, with %s%s", rest.Count, text.Size(rest.Bytes), seeAll))
	}
	return lines
}

// policy returns the options in force on a tmpfs, and where they came from.
func policy(one control.Tmpfs) string {
	from := "the node's"
	for _, wish := range one.Wishes {
		from += fmt.Sprintf(", and %s from %s", text.Escape(wish.Value), text.Escape(wish.From))
	}
	return fmt.Sprintf("%s (%s)", optionList(one.Options), from)
}

func optionList(options string) string { return strings.ReplaceAll(text.Escape(options), ",", ", ") }

// Unwatched returns lines that say where nothing is collected, and why.
func Unwatched(all []control.Unwatched, most int) []string {
	return grouped(all, most, func(one control.Unwatched) (place.Place, string) {
		return one.Place, text.Escape(cmp.Or(one.Detail, one.Reason))
	})
}

// grouped returns lines of names and what is said of them. If there are more than
// most, those of which the same is said share a line.
func grouped[T any](items []T, most int, describe func(T) (at place.Place, about string)) (lines []string) {
	var abouts []string
	names := map[string][]string{}
	for _, item := range items {
		at, about := describe(item)
		lines = append(lines, text.Escape(at.Label())+": "+about)
		if names[about] == nil {
			abouts = append(abouts, about)
		}
		names[about] = append(names[about], text.Escape(at.Label()))
	}
	if len(lines) <= most {
		return slices.Sorted(slices.Values(lines))
	}
	// What is rare comes first, so that a crowd of replicas does not hide it.
	slices.SortFunc(abouts, func(a, b string) int { return cmp.Or(cmp.Compare(len(names[a]), len(names[b])), cmp.Compare(a, b)) })
	lines = nil
	rest := len(items)
	for _, about := range abouts[:min(len(abouts), most)] {
		lines = append(lines, someOf(names[about])+": "+about)
		rest -= len(names[about])
	}
	if rest > 0 {
		lines = append(lines, fmt.Sprintf("and %d more%s", rest, seeAll))
	}
	return lines
}

// someOf returns "a, b, c and 7 more".
func someOf(names []string) string {
	const most = 3
	names = slices.Sorted(slices.Values(names))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
