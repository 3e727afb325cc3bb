package mountopts

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const digits = "0123456789"

// ParseDuration reads a Go duration ("90m"), one that starts with days ("2d",
// "1d12h") or a bare number of seconds. It refuses negative values.
func ParseDuration(text string) (time.Duration, error) {
	bad := fmt.Errorf("%q is not a duration; write it like 500ms, 90m, 2d or 3600 (seconds)", text)
	rest := strings.TrimSpace(text)
	if rest == "" || strings.ContainsAny(rest, "+-") {
		return 0, bad
	}
	if strings.Trim(rest, digits+".") == "" {
		rest += "s"
	}
	var total time.Duration
	if days, after, ok := strings.Cut(rest, "d"); ok {
		asHours, err := time.ParseDuration(days + "h")
		if err != nil || strings.Trim(days, digits+".") != "" || asHours > Never/24 {
			return 0, bad
		}
		total, rest = 24*asHours, after
		if rest == "" {
			return total, nil
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d >= Never-total {
		return 0, bad
	}
	return total + d, nil
}

func formatDuration(d time.Duration) string {
	if d == Never {
		return "never"
	}
	s := strings.Replace(d.String(), "µ", "u", 1)
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// unexpanded finds what a shell would expand and a glob does not.
var unexpanded = regexp.MustCompile(`\*\*/|(^|[^\\])\{.*(,|\.\.).*\}`)

func (c *Config) setExpire(value string) (err error) {
	c.Expire = 0
	if strings.EqualFold(value, "never") {
		return nil
	}
	c.Expire, err = ParseDuration(value)
	switch {
	case err != nil:
		return errors.New("is not a duration; write expire=never, or one like 90m (minutes), 12h or 7d")
	case c.Expire == 0:
		return errors.New("could mean never or at once; write expire=never, or a duration like 7d")
	case strings.Trim(value, digits+". ") == "":
		return fmt.Errorf("needs a unit, as in expire=%[1]sd or expire=%[1]ss", value)
	}
	return nil
}

func (c *Config) addKeep(value string) error {
	if text, ok := strings.CutPrefix(value, "sysv:"); ok {
		key, err := parseKey(text)
		if err == nil && !slices.Contains(c.KeepKeys, key) {
			c.KeepKeys = append(c.KeepKeys, key)
		}
		return err
	}
	glob, err := parseGlob("keep", value)
	if err == nil && !slices.Contains(c.Keep, glob) {
		c.Keep = append(c.Keep, glob)
	}
	return err
}

func (c *Config) addScratch(value string) error {
	if strings.HasPrefix(value, "sysv:") {
		return errors.New("names a SysV segment, and scratch= is for files; preload the shim to have segments collected")
	}
	glob, err := parseGlob("scratch", value)
	if err == nil && !slices.Contains(c.Scratch, glob) {
		c.Scratch = append(c.Scratch, glob)
	}
	return err
}

// parseGlob reads an option's glob on the path below the mount. It refuses what
// would match less than it seems to.
func parseGlob(option, value string) (string, error) {
	// People paste what they see: a full path, shm_open's leading slash, or a
	// directory as the shell completes it.
	glob, absolute := path.Clean("/" + value)[1:], value[0] == '/'
	switch below, inShm := strings.CutPrefix(glob, "dev/shm/"); {
	case glob == "" || absolute && glob == "dev/shm":
		return "", fmt.Errorf("names the mount itself; for everything in it use %s=*", option)
	case absolute && inShm:
		glob = below
	case absolute && strings.Contains(glob, "/"):
		return "", fmt.Errorf("is an absolute path; write only the part below the mount, as in %s=dir/name", option)
	}
	if unexpanded.MatchString(glob) {
		return "", fmt.Errorf("has ** or {a,b}, which are not expanded; repeat %s= for each depth or name", option)
	}
	if startsAsKey(glob) || glob[0] == '\'' {
		glob = `\` + glob
	}
	glob = strings.ReplaceAll(glob, "[!", "[^")
	if _, err := path.Match(glob, ""); err != nil {
		return "", errors.New(`is not a valid glob; close each [ or escape it as \[`)
	}
	return glob, nil
}

// parseKey reads a key as ipcs prints it (hex) or /proc does (signed decimal).
func parseKey(text string) (uint32, error) {
	base := 10
	if hex, ok := strings.CutPrefix(strings.ToLower(text), "0x"); ok {
		text, base = hex, 16
	}
	key, err := strconv.ParseInt(text, base, 64)
	switch {
	case err != nil || key < math.MinInt32 || key > math.MaxUint32:
		return 0, errors.New("is not a SysV key; write it as ipcs does, like sysv:0x0052e2c1")
	case key == 0:
		return 0, errors.New("key 0 is IPC_PRIVATE and names no segment; use shmgc pin sysv:ID")
	}
	return uint32(key), nil
}

func parseSize(v string) (string, error) {
	if percent, ok := strings.CutSuffix(v, "%"); ok {
		if n, err := strconv.ParseUint(percent, 10, 16); err == nil {
			return fmt.Sprintf("%d%%", n), nil
		}
	}
	// tmpfs knows "64M"; "64MB" and "64MiB" can only mean the same.
	unit := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(v), "b"), "i")
	size, err := parseCount(unit)
	if err != nil {
		return "", errors.New("is not a size; write a whole number like 512m, 2G or 50%")
	}
	return size, nil
}

func parseCount(v string) (string, error) {
	number, suffix, shift := strings.ToLower(v), "", 0
	if last := len(number) - 1; last > 0 {
		if i := strings.IndexByte("kmgtpe", number[last]); i >= 0 {
			number, suffix, shift = number[:last], number[last:], 10*(i+1)
		}
	}
	n, err := strconv.ParseUint(number, 10, 63)
	if err != nil || bits.Len64(n)+shift > 63 {
		return "", errors.New("is not a count; write a whole number like 5000 or 100k")
	}
	return strconv.FormatUint(n, 10) + suffix, nil
}

func parseMode(v string) (string, error) {
	if _, err := strconv.ParseUint(v, 8, 12); err != nil {
		return "", errors.New("is not an octal mode like 1777")
	}
	return v, nil
}

func parseID(v string) (string, error) {
	id, err := strconv.ParseUint(v, 10, 32)
	if err != nil || id == math.MaxUint32 {
		return "", errors.New("is not a numeric id like 1000")
	}
	return strconv.FormatUint(id, 10), nil
}

// parseAddress reads PORT, HOST:PORT or off. A bare port means loopback.
func parseAddress(v string) (string, error) {
	switch {
	case v == "off":
		return "", nil
	case !strings.Contains(v, ":"):
		v = "127.0.0.1:" + v
	case strings.HasPrefix(v, "localhost:"):
		v = "127.0.0.1" + strings.TrimPrefix(v, "localhost")
	case v[0] == ':' && strings.Count(v, ":") == 1:
		v = "127.0.0.1" + v
	}
	addr, err := netip.ParseAddrPort(v)
	if err != nil || addr.Port() == 0 || strings.ContainsAny(v, ", ") {
		return "", errors.New("is not an address; write a port from 1 to 65535 (loopback only) or IP:PORT, like 0.0.0.0:9477")
	}
	return addr.String(), nil
}
