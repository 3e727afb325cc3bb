// Package mountopts turns mount option text, as typed after -o or in fstab,
// into a checked Config.
package mountopts

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Never is the Grace of a mount that removes an orphan only to reclaim its
// name or its space.
const Never time.Duration = math.MaxInt64

// Config is a checked set of options. Start from Default or Sandbox.
type Config struct {
	Grace          time.Duration
	Holders        string   // "opener", "family" or "cgroup"
	Keep           []string // globs on the path below the mount
	KeepKeys       []uint32 // SysV keys
	KeepPlain      bool
	Collect        string // "dead" or "crashed"
	DefaultKeep    bool
	Scratch        []string // globs, like Keep
	DefaultScratch bool
	Expire         time.Duration // 0 for never
	DryRun         bool
	Unlink         string // "tolerant" or "strict"
	UnlinkWindow   time.Duration
	SysV           string        // "shim", "all" or "off"
	Passthrough    string        // "auto", "on" or "off"
	Spin           time.Duration // how long to poll for the next request before sleeping
	Metrics        string        // host:port, or empty for none
	Log            string        // a file, or empty for the default
	Tmpfs          []string      // name=value, for a new private tmpfs
	Flags          []string      // generic mount words such as "ro" and "noexec", one per setting
	Labels         []string      // SELinux's context= and its kin, as name=value
	NoACL          bool          // no POSIX ACLs
	LeaveTmpfs     bool          // the store is a tmpfs beneath the mount, and stays when that ends
	LeaveCgroup    bool          // workers run in the cgroups of pid 1, and a stand-in also in its mount namespace
	Guard          bool          // a stranger cannot unlink a file that has a living holder
	Remount        bool
	Replace        bool     // shmgc watch --replace; no option sets it
	Watch          bool     // these are the options of shmgc watch, which refuses those of a mount
	OptIn          bool     // shmgc watch --all collects only for containers that ask
	LogFormat      string   // "json", or empty for text
	Only, Except   []string // globs on the cgroups of containers, for shmgc watch --all
}

// Default returns the options of a mount that is given none.
func Default() Config {
	return Config{
		Grace:          2 * time.Second,
		Holders:        "family",
		Collect:        "dead",
		DefaultKeep:    true,
		DefaultScratch: true,
		Unlink:         "tolerant",
		UnlinkWindow:   10 * time.Minute,
		SysV:           "shim",
		Passthrough:    "auto",
		Spin:           100 * time.Microsecond,
	}
}

// Sandbox returns the defaults of shmgc run.
func Sandbox() Config {
	c := Default()
	c.KeepPlain, c.SysV = true, "all"
	return c
}

// String returns option text that gives c when applied to Default.
func (c Config) String() string {
	return strings.Join(c.words(), ",")
}

func (c Config) words() []string {
	w := []string{"grace=" + formatDuration(c.Grace), "holders=" + c.Holders}
	for _, glob := range c.Keep {
		w = append(w, "keep="+quote(glob))
	}
	for _, key := range c.KeepKeys {
		w = append(w, fmt.Sprintf("keep=sysv:0x%08x", key))
	}
	for _, glob := range c.Scratch {
		w = append(w, "scratch="+quote(glob))
	}
	add := func(set bool, word string) {
		if set {
			w = append(w, word)
		}
	}
	add(c.Collect == "crashed", "collect=crashed") // an earlier release's commands cannot read collect=
	add(c.KeepPlain, "keep_plain")
	add(!c.DefaultKeep, "nodefaultkeep")
	add(!c.DefaultScratch, "nodefaultscratch")
	add(c.Expire != 0, "expire="+formatDuration(c.Expire))
	add(c.DryRun, "dry_run")
	if c.Watch { // an earlier release's watcher cannot read the first two
		add(c.Unlink != Default().Unlink, "unlink="+c.Unlink)
		add(c.UnlinkWindow != Default().UnlinkWindow, "unlink_window="+formatDuration(c.UnlinkWindow))
		w = append(w, "sysv="+c.SysV)
	} else {
		w = append(w, "unlink="+c.Unlink, "unlink_window="+formatDuration(c.UnlinkWindow),
			"sysv="+c.SysV, "passthrough="+c.Passthrough, "spin="+formatDuration(c.Spin))
		add(c.NoACL, "noacl")
		add(c.Guard, "guard")
		add(c.LeaveTmpfs, "leave_tmpfs")
		add(c.LeaveCgroup, "leave_cgroup")
	}
	for _, glob := range c.Only {
		w = append(w, "only="+quote(glob))
	}
	for _, glob := range c.Except {
		w = append(w, "except="+quote(glob))
	}
	add(c.OptIn, "opt_in")
	add(c.LogFormat != "", "log_format="+c.LogFormat)
	add(c.Metrics != "", "metrics="+c.Metrics)
	add(c.Log != "", "log="+quote(c.Log))
	for _, label := range c.Labels {
		name, value, _ := strings.Cut(label, "=")
		w = append(w, name+"="+quote(value))
	}
	return slices.Concat(w, c.Tmpfs, c.Flags)
}

// Change applies texts to the options of a live mount. It fails if they alter
// an option that is fixed while mounted.
func (c Config) Change(texts ...string) (Config, error) {
	next, err := c.Apply(texts...)
	if err != nil {
		return c, err
	}
	next.Remount = false
	// mount(8) repeats the generic words in force on every remount, so only
	// one that contradicts the mount is an attempt to change it.
	next.Flags = slices.DeleteFunc(next.Flags, func(word string) bool {
		return word != "ro" && word != "noexec" && !slices.Contains(c.Flags, word)
	})
	for _, word := range c.Flags {
		if (word == "ro" || word == "noexec") && !slices.Contains(next.Flags, word) {
			return c, fmt.Errorf("%s cannot be lifted on a live mount; unmount and mount again", word)
		}
	}
	if c.NoACL && !next.NoACL {
		return c, errors.New("noacl cannot be lifted on a live mount; unmount and mount again")
	}
	before := c.words()
	for _, word := range next.words() {
		name, _, _ := strings.Cut(word, "=")
		switch {
		case c.isLive(name) || slices.Contains(before, word):
		case c.Watch:
			return c, fmt.Errorf("%s cannot be changed while watching; stop the watcher and start it again", word)
		default:
			return c, fmt.Errorf("%s cannot be changed on a live mount (only %s can); unmount and mount again",
				word, strings.Join(liveOptions, ", "))
		}
	}
	next.Flags = c.Flags
	return next, nil
}

var liveOptions = []string{
	"collect", "dry_run", "expire", "grace", "guard", "keep", "keep_plain", "nodefaultkeep", "nodefaultscratch", "nr_inodes",
	"scratch", "size", "spin", "sysv", "unlink", "unlink_window",
}

func (c Config) isLive(name string) bool {
	return slices.Contains(allOptions, name) || slices.Contains(liveOptions, name) && (name != "sysv" || !c.Watch)
}

// ChangeTo returns the text with which Change makes next of c. It fails if they
// differ in an option that is fixed while mounted.
func (c Config) ChangeTo(next Config) (string, error) {
	text := "nokeep,nokeep_plain,defaultkeep,nodry_run,collect=dead,"
	// A daemon of an earlier release does not know these words.
	if c.Guard {
		text += "noguard,"
	}
	if len(c.Scratch) > 0 || !c.DefaultScratch || c.Expire != 0 {
		text += "noscratch,defaultscratch,expire=never,"
	}
	before, after := c.words(), next.words()
	for _, word := range slices.Concat(after, before) {
		name, _, _ := strings.Cut(word, "=")
		isInherited := slices.Contains(c.Flags, word) && !slices.Contains(after, word)
		if !c.isLive(name) && !isInherited && slices.Contains(before, word) != slices.Contains(after, word) {
			return "", fmt.Errorf("%s cannot be added or dropped while the daemon runs; restart it", word)
		}
	}
	if c.OptIn {
		text += "noopt_in,"
	}
	if slices.Equal(c.Only, next.Only) && slices.Equal(c.Except, next.Except) {
		next.Only, next.Except = nil, nil
	} else {
		text += "noonly,noexcept,"
	}
	return text + next.String(), nil
}
