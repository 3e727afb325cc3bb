package mountopts

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Parse applies texts, one per -o, to Default.
func Parse(texts ...string) (Config, error) {
	return Default().Apply(texts...)
}

// Apply returns c changed by texts. A later word overrides an earlier one,
// except that keep= and scratch= add to a list, which nokeep and noscratch empty.
func (c Config) Apply(texts ...string) (Config, error) {
	return c.apply(checkTyped, texts...)
}

// apply takes only words that pass check.
func (c Config) apply(check func(word string) error, texts ...string) (Config, error) {
	c.Keep, c.KeepKeys, c.Scratch = slices.Clone(c.Keep), slices.Clone(c.KeepKeys), slices.Clone(c.Scratch)
	c.Tmpfs, c.Flags, c.Labels = slices.Clone(c.Tmpfs), slices.Clone(c.Flags), slices.Clone(c.Labels)
	for _, text := range texts {
		words, err := split(text)
		if err != nil {
			return Config{}, err
		}
		for _, word := range words {
			err := check(word)
			if err == nil {
				err = c.set(word)
			}
			if err == nil {
				err = c.checkEngine(word)
			}
			if err != nil {
				return Config{}, fmt.Errorf("option %q: %w", word, err)
			}
		}
	}
	return c, nil
}

// split cuts text at the commas that stand outside double quotes.
func split(text string) ([]string, error) {
	var words []string
	quoted, start := false, 0
	for i := 0; i <= len(text); i++ {
		switch {
		case i < len(text) && text[i] == '"':
			quoted = !quoted
		case i == len(text) || text[i] == ',' && !quoted:
			if word := strings.TrimSpace(text[start:i]); word != "" {
				words = append(words, word)
			}
			start = i + 1
		}
	}
	if quoted {
		return nil, fmt.Errorf("option %q: the quote is never closed", words[len(words)-1])
	}
	return words, nil
}

func (c *Config) set(word string) error {
	name, value := cutWord(word)
	if set, ok := valued[name]; ok {
		if value == "" {
			return fmt.Errorf("needs a value, as in %s=%s", name, set.example)
		}
		return set.apply(c, value)
	}
	if slices.Contains(ignored, name) || strings.HasPrefix(name, "x-") || strings.HasPrefix(name, "X-") {
		return nil
	}
	set, ok := switches[name]
	group := slices.IndexFunc(flagGroups, func(g []string) bool { return slices.Contains(g, name) })
	switch {
	case !ok && group < 0:
		return c.unknown(name)
	case strings.Contains(word, "="):
		return fmt.Errorf("takes no value; write %s alone or leave it out", name)
	case ok:
		set(c)
	default:
		c.Flags = slices.DeleteFunc(c.Flags, func(f string) bool { return slices.Contains(flagGroups[group], f) })
		c.Flags = append(c.Flags, name)
	}
	return nil
}

var switches = map[string]func(*Config){
	"keep_plain":       func(c *Config) { c.KeepPlain = true },
	"nokeep_plain":     func(c *Config) { c.KeepPlain = false },
	"defaultkeep":      func(c *Config) { c.DefaultKeep = true },
	"nodefaultkeep":    func(c *Config) { c.DefaultKeep = false },
	"dry_run":          func(c *Config) { c.DryRun = true },
	"nodry_run":        func(c *Config) { c.DryRun = false },
	"nokeep":           func(c *Config) { c.Keep, c.KeepKeys = nil, nil },
	"noscratch":        func(c *Config) { c.Scratch = nil },
	"defaultscratch":   func(c *Config) { c.DefaultScratch = true },
	"nodefaultscratch": func(c *Config) { c.DefaultScratch = false },
	"acl":              func(c *Config) { c.NoACL = false },
	"noacl":            func(c *Config) { c.NoACL = true },
	"guard":            func(c *Config) { c.Guard = true },
	"noguard":          func(c *Config) { c.Guard = false },
	"leave_tmpfs":      func(c *Config) { c.LeaveTmpfs = true },
	"leave_cgroup":     func(c *Config) { c.LeaveCgroup = true },
	"opt_in":           func(c *Config) { c.OptIn = true },
	"noopt_in":         func(c *Config) { c.OptIn = false },
	"noonly":           func(c *Config) { c.Only = nil },
	"noexcept":         func(c *Config) { c.Except = nil },
	"remount":          func(c *Config) { c.Remount = true },
}

// flagGroups are the generic mount words; those of a group exclude each other.
var flagGroups = [][]string{
	{"rw", "ro"},
	{"exec", "noexec"},
	{"atime", "noatime", "relatime", "strictatime"},
	{"diratime", "nodiratime"},
	{"symfollow", "nosymfollow"},
}

// ignored words are meant for mount(8), or say what always holds. The mount
// helper of FUSE adds suid and dev unasked, so those cannot be errors.
var ignored = []string{
	"defaults", "auto", "noauto", "nofail", "_netdev", "comment", "user", "nouser", "users", "owner", "group",
	"suid", "nosuid", "dev", "nodev", "async", "sync", "dirsync", "norelatime", "nostrictatime", "lazytime",
	"nolazytime", "iversion", "noiversion", "nomand", "silent", "loud", "seclabel", "inode32", "inode64",
	"allow_other", "default_permissions", "user_id", "group_id", "max_read", "subtype", "fsname",
}

type valuedOption struct {
	example string
	apply   func(*Config, string) error
}

var valued = map[string]valuedOption{
	"grace": {"5s", func(c *Config, v string) (err error) {
		c.Grace = Never
		if !strings.EqualFold(v, "never") {
			c.Grace, err = ParseDuration(v)
		}
		return err
	}},
	"expire":  {"7d", (*Config).setExpire},
	"scratch": {"'tmp*'", (*Config).addScratch},
	"unlink_window": {"10m", func(c *Config, v string) (err error) {
		c.UnlinkWindow, err = ParseDuration(v)
		return err
	}},
	"spin": {"100us", func(c *Config, v string) (err error) {
		c.Spin, err = ParseDuration(v)
		if err == nil && c.Spin > time.Millisecond {
			return errors.New("is above the limit of 1ms; give a unit, as in spin=100us")
		}
		return err
	}},
	"collect":     choice(func(c *Config) *string { return &c.Collect }, "dead", "crashed"),
	"holders":     choice(func(c *Config) *string { return &c.Holders }, "family", "opener", "cgroup"),
	"unlink":      choice(func(c *Config) *string { return &c.Unlink }, "tolerant", "strict"),
	"sysv":        choice(func(c *Config) *string { return &c.SysV }, "shim", "all", "off"),
	"passthrough": choice(func(c *Config) *string { return &c.Passthrough }, "auto", "on", "off"),
	"only":        cgroupGlob(func(c *Config) *[]string { return &c.Only }),
	"except":      cgroupGlob(func(c *Config) *[]string { return &c.Except }),
	"keep":        {"'index-*'", (*Config).addKeep},
	"metrics": {"9477", func(c *Config, v string) (err error) {
		c.Metrics, err = parseAddress(v)
		return err
	}},
	"log": {"/var/log/shmgc.log", func(c *Config, v string) error {
		c.Log = v
		return nil
	}},
	"log_format": {"json", func(c *Config, v string) (err error) {
		c.LogFormat, err = oneOf(v, "text", "json")
		c.LogFormat = strings.TrimPrefix(c.LogFormat, "text")
		return err
	}},
	"context":     label("context"),
	"fscontext":   label("fscontext"),
	"defcontext":  label("defcontext"),
	"rootcontext": label("rootcontext"),
	"size":        tmpfs("size", "512m", parseSize),
	"nr_inodes":   tmpfs("nr_inodes", "100k", parseCount),
	"mode":        tmpfs("mode", "1777", parseMode),
	"uid":         tmpfs("uid", "1000", parseID),
	"gid":         tmpfs("gid", "1000", parseID),
	"huge": tmpfs("huge", "within_size", func(v string) (string, error) {
		return oneOf(v, "never", "always", "within_size", "advise")
	}),
}

func choice(field func(*Config) *string, values ...string) valuedOption {
	return valuedOption{values[0], func(c *Config, v string) (err error) {
		*field(c), err = oneOf(v, values...)
		return err
	}}
}

func oneOf(v string, values ...string) (string, error) {
	v = strings.ToLower(v)
	if !slices.Contains(values, v) {
		return "", fmt.Errorf("must be one of %s", strings.Join(values, ", "))
	}
	return v, nil
}

func tmpfs(name, example string, parse func(string) (string, error)) valuedOption {
	return valuedOption{example, func(c *Config, v string) error {
		v, err := parse(v)
		c.Tmpfs = slices.DeleteFunc(c.Tmpfs, func(w string) bool { return strings.HasPrefix(w, name+"=") })
		c.Tmpfs = append(c.Tmpfs, name+"="+v)
		return err
	}}
}

func label(name string) valuedOption {
	return valuedOption{"system_u:object_r:tmpfs_t:s0", func(c *Config, v string) error {
		c.Labels = slices.DeleteFunc(c.Labels, func(w string) bool { return strings.HasPrefix(w, name+"=") })
		c.Labels = append(c.Labels, name+"="+v)
		return nil
	}}
}

// unknown names the option that was probably meant, or else all that the engine has.
func (c *Config) unknown(name string) error {
	var names []string
	for n := range valued {
		names = append(names, n)
	}
	for n := range switches {
		names = append(names, n)
	}
	names = slices.DeleteFunc(names, func(n string) bool { return c.checkEngine(n) != nil })
	slices.Sort(names)
	bare := strings.NewReplacer("_", "", "-", "")
	for _, n := range names {
		if strings.EqualFold(bare.Replace(n), bare.Replace(name)) {
			return fmt.Errorf("unknown option; did you mean %s?", n)
		}
	}
	return fmt.Errorf("unknown option; the options are %s", strings.Join(names, ", "))
}
