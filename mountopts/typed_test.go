package mountopts

import (
	"reflect"
	"strings"
	"testing"
)

// slips maps what follows an option's = to the cause that its error must name.
var slips = map[string]string{
	"index-* dry_run": "a space", "a*\tdry_run": "a space", "a\u00a0dry_run": "a space", "a* b*": "a space",
	`"a" dry_run`: "a space", `"a" "b"`: "a space", " dry_run": "no value", " grace=5": "no value",
	"a*;dry_run": "';'", "a*，dry_run": "'，'", "a*|b*": "'|'", "a*\ndry_run": "line break", "a*\r\ndry_run": "line break",
	"a* # ours": "comment", "a*#ours": "comment", "${NAME}*": "variable", "$NAME": "variable",
	"“index-*”": "quotation mark “", "‘a’": "quotation mark ‘", "`a`": "quotation mark `", "\x93a\x94": "not UTF-8",
	"'index-*": "single quote", "index-*'": "single quote", "'a'*": "single quote", "'a' 'b'": "single quote",
	"'a,b'": "single quote", "''": "single quote", "a\u200b": "U+200B", `"a`: "never closed",
}

func refused(t *testing.T, parse func(...string) (Config, error), text, cause string) {
	t.Helper()
	if config, err := parse(text); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%q: got %v (%v), want an error with %q", text, config, err, cause)
	}
}

func TestSlipsAreRefusedWithTheirCause(t *testing.T) {
	for value, cause := range slips {
		for _, name := range []string{"keep", "scratch", "log", "expire", "context", "comment"} {
			refused(t, Parse, name+"="+value, cause)
			refused(t, Default().Change, name+"="+value, cause)
		}
		for _, name := range []string{"keep", "scratch", "log", "only", "except"} {
			refused(t, ParseWatch, name+"="+value, cause)
		}
	}
	for text, cause := range map[string]string{
		"dry_run keep=a": "a space", "x-a dry_run": "a space", "dry_run # for now": "comment", "\ufeffdry_run": "U+FEFF",
		"keep=SYSV:0x10": "lower case", "keep='SysV:16'": "lower case", "scratch=SYSV:0x10": "SysV", "scratch=sysv:0x10": "SysV",
		"keep=a/../b": "..", "scratch=../*": "..", "keep=a[[:digit:]]": "[0-9]", "scratch=/": "mount itself",
		"log=stderr": "takes a file", "log=Syslog": "takes a file", "log='-'": "takes a file", "log=debug": "takes a file",
		"expire=7": "expire=7d", "expire=1,5d": "needs a unit", "expire=0": "never or at once", "expire=0d": "never or at once",
		"expire=7days": "not a duration", "expire=1M": "not a duration", "expire=off": "expire=never", "expire=-1": "not a duration",
	} {
		refused(t, Parse, text, cause)
		refused(t, ParseWatch, text, cause)
	}
}

// A running daemon has the options that its release took, and an upgrade must read them.
func TestSavedSlipsAreReadAsTheyWere(t *testing.T) {
	config, err := ParseSaved(`keep=index-* dry_run,keep=a;b,keep=“c”,keep=\'d,keep=SYSV:x,keep=[[:digit:]],passthrough=auto,log=stderr`)
	want := []string{"index-* dry_run", "a;b", "“c”", `\'d`, `\SYSV:x`, "[[:digit:]]"}
	if err != nil || !reflect.DeepEqual(config.Keep, want) || config.Log != "stderr" || config.DryRun {
		t.Fatalf("got %+v, %v", config, err)
	}
	if again, err := ParseSaved(config.String()); err != nil || !reflect.DeepEqual(again, config) {
		t.Errorf("it became %+v, %v", again, err)
	}
	if next, err := config.Change("dry_run"); err != nil || !next.DryRun {
		t.Errorf("a remount gave %v, %v", next, err)
	}
}

func TestUnknownOptionListsOnlyThoseOfTheEngine(t *testing.T) {
	for _, parse := range []func(...string) (Config, error){Parse, ParseWatch} {
		_, err := parse("bogus")
		_, list, _ := strings.Cut(err.Error(), "the options are ")
		if !strings.Contains(list, "dry_run") {
			t.Fatal(err)
		}
		for name := range strings.SplitSeq(list, ", ") {
			if option, ok := valued[name]; ok {
				name += "=" + option.example
			}
			if _, err := parse(strings.Replace(name, "sysv=shim", "sysv=off", 1)); err != nil {
				t.Errorf("it is listed, and yet: %v", err)
			}
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"keep=" + strings.Repeat("?", 256): "never match", "keep=a[9-0]": "write 0-9", "scratch=[az-b]*": "write b-z",
		"keep=dev/shm/a": "start with /", "keep=~/a": "named ~", "keep=0x0052e2c1": "sysv:", "keep=!a": "negated", "keep==a": "one =",
		"keep=^a": "regular expression", "keep=index-.*": "regular expression", `keep=a\d`: "regular expression",
		`except=a\x2db.slice`: "backslash", `keep=a\*`: "real *", `keep="“a”"`: "quotation mark", "keep=a–*": "dash",
		`keep="a*,b*"`: "no list", `keep="a,dry_run"`: "takes dry_run", "keep=a:grace=5": "takes grace=5", "only=keep=a": "takes keep=a",
		"keep=a*,scratch=a*": "no effect",
	} {
		config, err := ParseWatch(text)
		if got := config.Warnings(); err != nil || len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%q: got %q (%v), want %q", text, got, err, want)
		}
	}
	config, err := ParseWatch(`keep=PostgreSQL.*,keep=index-*,keep=[a-z0-9]-[^0-9]*/log,keep="a b",keep=z-a,keep=guard,scratch=tmp*`,
		`keep=/sysv:1,except=a\\x2db,keep=`+strings.Repeat("?", 255)+"*/a")
	if err != nil || len(config.Warnings()) > 0 {
		t.Errorf("sound globs: %q, %v", config.Warnings(), err)
	}
}
