package mountopts

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"shmgc/gc"
	"shmgc/internal/base/text"
)

// A wish is what a container asks for its own tmpfs, under shmgc watch --all: off, on, or some options.

// ErrOff says that a wish is to be left alone.
var ErrOff = errors.New("it is off")

var (
	offWords    = []string{"off", "false", "no", "0"}
	onWords     = []string{"on", "true", "yes", "1"}
	wishOptions = []string{"collect", "dry_run", "expire", "grace", "keep", "keep_plain", "scratch"}
)

// Grant returns c with the options of a wish on top. Nobody sees an error when a container
// starts, so a glob that Warnings doubts is refused too.
func (c Config) Grant(wish string) (Config, error) {
	words, err := split(text.Unquoted(wish))
	if err != nil {
		return c, err
	}
	var options []string
	for _, word := range words {
		name, _ := cutWord(word)
		switch lower := strings.ToLower(word); {
		case slices.Contains(offWords, lower):
			return c, ErrOff
		case slices.Contains(onWords, lower):
		case slices.Contains(wishOptions, name):
			options = append(options, word)
		default:
			return c, fmt.Errorf("%q is not off, on, or one of the options %s", word, strings.Join(wishOptions, ", "))
		}
	}
	alone, err := Parse(options...)
	if err != nil {
		return c, err
	}
	if doubts := alone.Warnings(); len(doubts) > 0 {
		return c, errors.New(doubts[0])
	}
	return c.Apply(options...)
}

// KeepingAllOf returns c, with each option of a wish set so that it keeps what either would keep.
func (c Config) KeepingAllOf(other Config) Config {
	c.Grace = max(c.Grace, other.Grace)
	c.Keep = union(c.Keep, other.Keep)
	c.KeepKeys = union(c.KeepKeys, other.KeepKeys)
	c.KeepPlain = c.KeepPlain || other.KeepPlain
	c.DryRun = c.DryRun || other.DryRun
	c.Scratch = slices.DeleteFunc(slices.Clone(c.Scratch), func(glob string) bool { return !slices.Contains(other.Scratch, glob) })
	if other.Collect == "crashed" {
		c.Collect = other.Collect
	}
	if c.Expire != 0 && (other.Expire == 0 || other.Expire > c.Expire) {
		c.Expire = other.Expire
	}
	return c
}

func union[T comparable](a, b []T) []T {
	all := slices.Clone(a)
	for _, item := range b {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}

// Policy returns the settings of the rule.
func (c Config) Policy() gc.Policy {
	return gc.Policy{
		Grace: c.Grace, Keep: c.Keep, KeepKeys: c.KeepKeys, KeepPlain: c.KeepPlain, DefaultKeep: c.DefaultKeep, DryRun: c.DryRun,
		CrashedOnly: c.Collect == "crashed", Scratch: c.Scratch, DefaultScratch: c.DefaultScratch, Expire: c.Expire,
	}
}

// Rule returns the text of the options that make the Policy.
func (c Config) Rule() string {
	words := slices.DeleteFunc(c.words(), func(word string) bool {
		name, _, _ := strings.Cut(word, "=")
		return name == "collect" || !slices.Contains(wishOptions, name) && !strings.HasPrefix(name, "nodefault")
	})
	return strings.Join(append([]string{"collect=" + c.Collect}, words...), ",")
}
