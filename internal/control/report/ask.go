package report

import (
	"slices"
	"strings"

	"shmgc/internal/control"
	"shmgc/internal/history"
)

// maxAsk bounds the value of an Ask, so that a row fits in a reply.
const maxAsk = control.MaxReply / 8

// askFor returns how the workload of r can have that kept, or nil. The value covers
// its other rows too, since a second value would replace the first.
func askFor(r *history.Row, rows []*history.Row, workloads Workloads, isVisible func(*history.Row) bool) *control.Ask {
	if !r.Opened {
		return nil
	}
	wishes, canAsk := workloads.WishesAt(r.Place)
	policy := workloads.PolicyAt(r.Place)
	if own := group(r, policy); !canAsk || own.InForce != "" || len(own.Prevent) == 0 {
		return nil
	}
	ask := control.Ask{Name: control.Variable}
	if r.Workload.Pod != "" {
		ask.Name = control.Annotation
	}
	var words []string
	switch values := valuesOf(wishes, ask.Name); {
	case len(values) > 1:
		ask.Adds = true
	case len(values) == 1:
		words = strings.Split(values[0], ",")
	}
	for _, other := range rows {
		if !other.Opened || !control.SameWorkload(other.Place, r.Place) || !isVisible(other) {
			continue
		}
		if g := group(other, policy); g.InForce == "" && len(g.Prevent) > 0 && !slices.Contains(words, g.Prevent[0]) {
			words = append(words, g.Prevent[0])
		}
	}
	ask.Value = strings.Join(words, ",")
	if len(ask.Value) > maxAsk {
		return nil
	}
	return &ask
}

// valuesOf returns the different values that a workload has under a name. If it has none, that
// is one of its others: wishes are merged, and one that lacked scratch= would cancel it.
func valuesOf(wishes []history.Wish, name string) (values []string) {
	for _, wish := range wishes {
		if value := unquoted(wish.Value); strings.Contains(wish.From, name) && value != "" && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	if len(values) == 0 && len(wishes) > 0 && unquoted(wishes[0].Value) != "" {
		return []string{unquoted(wishes[0].Value)}
	}
	return values
}

// unquoted drops what may stand around a whole wish, but not around a part of one.
func unquoted(value string) string {
	value = strings.TrimSpace(value)
	for _, quote := range []string{`"`, "'"} {
		if strings.Count(value, quote) == 2 && strings.HasPrefix(value, quote) && strings.HasSuffix(value, quote) {
			return strings.Trim(value, quote)
		}
	}
	return value
}
