package mountopts

import (
	"errors"
	"strings"
	"testing"
)

func TestGrant(t *testing.T) {
	node, _ := ParseWatch("keep=node,dry_run")
	const unchanged, withCache = "collect=crashed,grace=2s,keep=node,dry_run", "collect=crashed,grace=2s,keep=node,keep=cache*,dry_run"
	for wish, want := range map[string]string{
		"on": unchanged, " TRUE\n": unchanged, "1": unchanged, `"yes"`: unchanged,
		"keep=cache*": withCache, `"keep=cache*"`: withCache, "on, keep='cache*',": withCache, "keep=/dev/shm/cache*": withCache,
		"collect=dead,grace=1m,expire=1h,scratch=t,keep_plain": "collect=dead,grace=1m,keep=node,scratch=t,keep_plain,expire=1h,dry_run",
	} {
		if got, err := node.Grant(wish); err != nil || got.Rule() != want {
			t.Errorf("%q: got %s, %v; want %s", wish, got.Rule(), err, want)
		}
	}
	for _, wish := range []string{"off", "OFF", "false", "No", "0", "'off'", " off ", "keep=a,off"} {
		if _, err := node.Grant(wish); !errors.Is(err, ErrOff) {
			t.Errorf("%q: got %v, want off", wish, err)
		}
	}
	for wish, cause := range map[string]string{
		"nodry_run": "is not off, on", "nokeep": "is not off, on", "log=/etc/passwd": "is not off, on", "disabled": "is not off, on",
		"keep=a b": "a space", "keep=a;dry_run": "commas", "keep=^cache.*": "no regular expression", "grace=soon": "grace",
		"keep=": "needs a value", `keep="a`: "never closed", "keep=a,b": `"b" is not`,
	} {
		if _, err := node.Grant(wish); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", wish, err, cause)
		}
	}
}

func TestKeepingAllOf(t *testing.T) {
	for _, c := range [][3]string{
		{"collect=dead,expire=1h", "collect=dead,expire=2h,grace=never", "collect=dead,grace=never,expire=2h"},
		{"collect=dead,expire=1h,scratch=a", "dry_run", "collect=crashed,grace=2s,dry_run"},
		{"keep=sysv:1,scratch=a,scratch=b", "keep=sysv:1,scratch=b,keep_plain", "collect=crashed,grace=2s,keep=sysv:0x00000001,scratch=b,keep_plain"},
	} {
		a, _ := ParseWatch(c[0])
		b, _ := ParseWatch(c[1])
		if one, other := a.KeepingAllOf(b).Rule(), b.KeepingAllOf(a).Rule(); one != c[2] || other != c[2] {
			t.Errorf("%s and %s: got %s and %s", c[0], c[1], one, other)
		}
	}
}
