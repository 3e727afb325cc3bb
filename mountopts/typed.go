package mountopts

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A glob or a file name can hold any character, so a slip in typing one would
// pass for a part of it: keep=a* dry_run would keep nothing, and be no dry run.
// Text from people is therefore refused where it could be meant in two ways.
// Text from Config.String is not, since an earlier release may have written it.

var (
	// protected finds what is taken as it stands: a value in single quotes, any
	// run in double quotes, and a character after a backslash.
	protected = regexp.MustCompile(`(?s)^'[^']+'$|"[^"]*"|\\[^"]`)
	variable  = regexp.MustCompile(`\$[A-Za-z_{(]`)
	charClass = regexp.MustCompile(`\[:[a-z]+:\]`)
)

// logWords name a place to log to, or a level, in other programs.
var logWords = []string{
	"-", "stderr", "stdout", "console", "syslog", "journal", "journald", "systemd", "kmsg",
	"on", "off", "yes", "no", "true", "false", "none", "null", "debug", "verbose", "info", "warn", "warning", "error",
}

// checkTyped refuses a word that would be taken for something else than was meant.
func checkTyped(word string) error {
	rawName, rawValue, _ := strings.Cut(word, "=")
	name, value := cutWord(word)
	for _, part := range []string{name, strings.TrimSpace(rawValue)} {
		if slip, fix := findSlip(protected.ReplaceAllString(part, "_")); slip != "" {
			return fmt.Errorf(`has %s; %s. If the value really has that, put it in double quotes, as in -o 'keep="a b"'`, slip, fix)
		}
	}
	if next, _, _ := strings.Cut(value, "="); rawName == name && strings.TrimSpace(rawValue) != rawValue && isOption(next) {
		return fmt.Errorf("has no value before %s; give it one, and separate options with commas", next)
	}
	switch name {
	case "log":
		if slices.Contains(logWords, strings.ToLower(value)) {
			return fmt.Errorf("takes a file, and would make one named %s; leave log= out for syslog, or with -f for stderr", value)
		}
	case "keep", "scratch", "only", "except":
		return checkTypedGlob(value)
	}
	return nil
}

// cutWord returns an option's name, and its value without quotes. No shell has
// read fstab, so single quotes may still be there.
func cutWord(word string) (name, value string) {
	name, value, _ = strings.Cut(word, "=")
	value = strings.ReplaceAll(strings.TrimSpace(value), `"`, "")
	for len(value) > 2 && value[0] == '\'' && value[len(value)-1] == '\'' {
		value = value[1 : len(value)-1]
	}
	return strings.TrimSpace(name), value
}

// findSlip names what text has that belongs in quotes, and says what to write instead.
func findSlip(text string) (slip, fix string) {
	const useCommas = "separate options with commas"
	if strings.Contains(text, "#") {
		return "a comment", "put that on a line of its own"
	}
	if variable.MatchString(text) {
		return "a variable that nothing has expanded", "write its value"
	}
	for _, r := range text {
		switch {
		case r == '\n' || r == '\r':
			return "a line break", useCommas
		case unicode.IsSpace(r):
			return "a space", useCommas + ", and repeat an option for each value"
		case strings.ContainsRune(";，；、", r):
			return fmt.Sprintf("a %q", r), useCommas
		case r == '|':
			return "a '|'", "repeat the option for each value"
		case r == '\'':
			return "a single quote that does not enclose the value", "close it, or drop it"
		case r == '`' || r == '´' || unicode.Is(unicode.Quotation_Mark, r):
			return fmt.Sprintf("the quotation mark %c", r), "type a plain one, or drop it"
		case r == unicode.ReplacementChar:
			return "a byte that is not UTF-8", "type it again"
		case !unicode.IsGraphic(r):
			return fmt.Sprintf("the invisible character %U", r), "type it again"
		}
	}
	return "", ""
}

func checkTypedGlob(glob string) error {
	switch {
	case startsAsKey(glob) && !strings.HasPrefix(glob, "sysv:"):
		return errors.New("would match files; for a SysV key write sysv: in lower case")
	case slices.Contains(strings.Split(glob, "/"), ".."):
		return errors.New("has .. in its path; write the path without it")
	case charClass.MatchString(glob):
		return errors.New("has a named class, which globs here lack; write a range like [0-9]")
	}
	return nil
}

func startsAsKey(text string) bool { return strings.HasPrefix(strings.ToLower(text), "sysv:") }

func isOption(name string) bool {
	_, isValued := valued[name]
	return isValued || switches[name] != nil
}

// quote returns value as any release reads it back.
func quote(value string) string {
	if slip, _ := findSlip(value); slip != "" || strings.Contains(value, ",") {
		return `"` + value + `"`
	}
	return value
}
