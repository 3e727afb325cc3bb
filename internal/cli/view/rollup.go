package view

import (
	"cmp"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"shmgc/internal/base/pattern"
	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
)

const (
	// manyNames is the most that a directory or a family of names has without being rolled up.
	manyNames = 20
	// manyLines is the most that a table has before names are rolled up outside of directories too.
	manyLines = 100
)

// rollKey says which entries share a line.
type rollKey struct {
	by   rollBy
	at   place.Place
	name string // the name of the directory or the family
	// A line never mixes these.
	state     string
	uid       uint32
	kind      string
	directory bool
}

type rollBy uint8

const (
	alone rollBy = iota
	byDirectory
	byFamily
	leftOver
)

// roll is the entries of one line.
type roll struct {
	line
	key     rollKey
	count   int
	pattern pattern.Pattern
}

func keyOf(by rollBy, at place.Place, name string, e control.Entry) rollKey {
	return rollKey{by, at, name, e.State, e.UID, e.Kind, e.Type == "directory"}
}

type topDirectory struct {
	at   place.Place
	name string
}

// census counts names, to find the directories and families that have many.
type census struct {
	below    map[topDirectory]int
	families map[rollKey]int // of the names that are in no large directory
	outside  int             // the number of those
}

func takeCensus(entries iter.Seq[control.Entry]) census {
	c := census{below: map[topDirectory]int{}, families: map[rollKey]int{}}
	for e := range entries {
		if top, _, isBelow := strings.Cut(e.Exact(), "/"); isBelow {
			c.below[topDirectory{e.Place, strings.Clone(top)}]++
		}
	}
	const maxFamilies = 10_000
	for e := range entries {
		if c.largeDirectory(e) != "" {
			continue
		}
		c.outside++
		if key := familyOf(e); c.families[key] > 0 || len(c.families) < maxFamilies {
			c.families[key]++
		}
	}
	return c
}

func familyOf(e control.Entry) rollKey { return keyOf(byFamily, e.Place, pattern.Family(e.Exact()), e) }

// largeDirectory returns the large directory that e is, or is below, or else "".
func (c census) largeDirectory(e control.Entry) string {
	if top, _, _ := strings.Cut(e.Exact(), "/"); c.below[topDirectory{e.Place, top}] > manyNames {
		return top
	}
	return ""
}

// RolledUp is List with one line for what is in a large directory. With byName a
// table that is still long also gets one for a family of names, and for the smallest.
func (t Terminal) RolledUp(w io.Writer, entries iter.Seq[control.Entry], byName bool, now time.Time) {
	c := takeCensus(entries)
	byName = byName && c.outside > manyLines
	var rolls []*roll
	open := map[rollKey]*roll{}
	for e := range entries {
		var key rollKey
		switch top := c.largeDirectory(e); {
		case top == e.Exact():
			continue // the lines of what is below it stand for it
		case top != "":
			key = keyOf(byDirectory, e.Place, top, e)
		case byName && c.families[familyOf(e)] > manyNames:
			key = familyOf(e)
		case byName && len(rolls) >= manyLines:
			key = keyOf(leftOver, place.Place{}, "", e)
		}
		if r := open[key]; r != nil {
			r.add(e)
			continue
		}
		r := &roll{line: lineOf(e), key: key, count: 1, pattern: pattern.Of(e.Exact())}
		rolls = append(rolls, r)
		if key.by != alone {
			open[key] = r
		}
	}
	lines, rolled := make([]line, len(rolls)), 0
	for i, r := range rolls {
		lines[i] = r.finish()
		if r.count > 1 {
			rolled += r.count
		}
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(b.size, a.size) })
	t.table(w, slices.Values(lines), now)
	if rolled > 0 {
		fmt.Fprintln(w, t.Paint(Dim, t.Wrap(fmt.Sprintf("%d names are rolled up; --expand lists each.", rolled), 0)))
	}
}

func (r *roll) add(e control.Entry) {
	r.count++
	r.size += e.Size
	if e.Modified.After(r.modified) {
		r.modified = e.Modified
	}
	if r.kind != kind(e) {
		r.kind = "-"
	}
	if r.why != "" && r.why != why(e) {
		r.why = ""
	}
	if r.key.by != byDirectory {
		r.pattern = r.pattern.Merge(pattern.Of(e.Exact()))
	}
}

// finish returns the line, which gives a reason if all have the same.
func (r *roll) finish() line {
	if r.count == 1 {
		return r.line
	}
	name, noun := r.pattern.String(), "file"
	switch {
	case r.key.kind == control.KindSysV:
		name, noun = "sysv:*", "segment"
	case r.key.directory:
		noun = "directory"
	}
	switch r.key.by {
	case byDirectory:
		name = r.key.name + "/"
	case leftOver:
		noun = "other " + noun
	}
	l := r.line
	l.name = located(r.key.at, control.NameOf(name))
	l.why = strings.TrimSuffix(text.Count(r.count, noun)+": "+r.why, ": ")
	return l
}
