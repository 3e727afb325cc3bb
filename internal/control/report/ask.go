package report

import (
	"slices"
	"strings"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/history"
	"shmgc/internal/runtimes"
	"shmgc/mountopts"
)

// asker finds what one workload can ask for. Its value covers all its rows, since a second value would replace the first.
type asker struct {
	control.Ask
	words  []string
	covers map[*history.Row]bool
}

// newAsker starts from the wishes of a workload, which is a pod or not.
func newAsker(wishes []history.Wish, isPod bool) *asker {
	a := &asker{Ask: control.Ask{Name: runtimes.Variable}, covers: map[*history.Row]bool{}}
	if isPod {
		a.Name = runtimes.Annotation
	}
	var values []string
	for _, wish := range wishes {
		if strings.HasSuffix(wish.From, a.Name) {
			values = append(values, wish.Value)
		}
	}
	if len(values) == 0 && len(wishes) > 0 { // wishes are merged, and one without its scratch= or grace= would cancel that
		values = []string{wishes[0].Value}
	}
	a.Adds = len(values) > 1
	if len(values) == 1 {
		a.Value = text.Unquoted(values[0])
		a.words = strings.Split(a.Value, ",")
	}
	return a
}

// cover adds the first of a row's options that the watcher would take. Any other would opt the workload out.
func (a *asker) cover(r *history.Row, options []string) {
	for _, option := range options {
		overruled := "scratch=" + strings.TrimPrefix(option, "keep=")
		words := slices.DeleteFunc(slices.Clone(a.words), func(word string) bool { return strings.TrimSpace(word) == overruled })
		if !slices.Contains(words, option) {
			words = append(words, option)
		}
		value := strings.Join(words, ",")
		if _, err := mountopts.Default().Grant(value); err == nil && len(value) <= runtimes.MaxWish {
			a.Value, a.words, a.covers[r] = value, words, true
			return
		}
	}
}
