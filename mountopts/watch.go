package mountopts

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// watchOptions are those that shmgc watch can honour.
var watchOptions = []string{
	"collect", "defaultkeep", "defaultscratch", "dry_run", "except", "expire", "grace", "holders", "keep", "keep_plain", "log", "log_format", "metrics",
	"nodefaultkeep", "nodefaultscratch", "nodry_run", "nokeep", "nokeep_plain", "noscratch", "only", "remount", "scratch", "sysv",
	"unlink", "unlink_window", "noexcept", "noonly", "noopt_in", "opt_in",
}

// allOptions are those that only shmgc watch --all has.
var allOptions = []string{"except", "noexcept", "noonly", "noopt_in", "only", "opt_in"}

// ParseWatch applies texts, one per -o, to the defaults of shmgc watch.
func ParseWatch(texts ...string) (Config, error) {
	c := Default()
	c.Watch, c.Collect, c.SysV = true, "crashed", "all"
	return c.Apply(texts...)
}

// ParseSaved reads what String returned, for either engine and in any release.
func ParseSaved(text string) (Config, error) {
	words, _ := split(text) // or else apply says why not
	return ParseFor(!slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "passthrough=") }), text)
}

// ParseFor is ParseSaved for a known engine. Unlike Apply it takes every value
// literally, since an earlier release left out quotes that Apply asks for.
func ParseFor(watch bool, text string) (Config, error) {
	c := Default()
	c.Watch = watch
	return c.apply(func(string) error { return nil }, text)
}

// checkEngine refuses an option that exists, but only for the other engine.
func (c *Config) checkEngine(word string) error {
	name, _, _ := strings.Cut(word, "=")
	name = strings.TrimSpace(name)
	switch {
	case !c.Watch && slices.Contains(allOptions, name):
		return errors.New("is for shmgc watch --all")
	case c.Watch && !slices.Contains(watchOptions, name):
		return errors.New("is for shmgc mount; shmgc watch leaves the tmpfs as it is")
	}
	return nil
}

// ForWatch returns c with the settings that only a mount has left out.
func (c Config) ForWatch() Config {
	c.NoACL, c.Guard, c.LeaveTmpfs, c.LeaveCgroup = false, false, false, false
	c.Watch, c.Tmpfs, c.Flags, c.Labels = true, nil, nil, nil
	return c
}

func cgroupGlob(field func(*Config) *[]string) valuedOption {
	return valuedOption{"'kubepods*'", func(c *Config, v string) error {
		v = strings.TrimPrefix(strings.Trim(v, "'/"), "sys/fs/cgroup/") // as people see it in a shell
		v = strings.ReplaceAll(v, "[!", "[^")
		if unexpanded.MatchString(v) {
			return errors.New("has ** or {a,b}, which are not expanded; repeat the option for each")
		}
		if _, err := path.Match(v, ""); err != nil || v == "" {
			return fmt.Errorf(`%q is not a valid glob`, v)
		}
		*field(c) = union(*field(c), []string{v})
		return nil
	}}
}

// Selects reports whether only= and except= allow a container in this cgroup. A
// glob matches if it matches any run of whole parts of the path.
func (c Config) Selects(cgroup string) bool {
	parts := strings.Split(cgroup, "/")
	matches := func(glob string) bool {
		length := strings.Count(glob, "/") + 1
		for start := 0; start+length <= len(parts); start++ {
			if ok, _ := path.Match(glob, strings.Join(parts[start:start+length], "/")); ok {
				return true
			}
		}
		return false
	}
	return (len(c.Only) == 0 || slices.ContainsFunc(c.Only, matches)) && !slices.ContainsFunc(c.Except, matches)
}
