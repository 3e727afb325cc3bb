package mountopts

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// Warnings names each glob that can never match, or only names that nobody gives.
func (c Config) Warnings() (warnings []string) {
	for _, list := range []struct {
		option string
		globs  []string
	}{{"keep", c.Keep}, {"scratch", c.Scratch}, {"only", c.Only}, {"except", c.Except}} {
		for _, glob := range list.globs {
			if doubt := doubtOf(glob); doubt != "" {
				warnings = append(warnings, fmt.Sprintf("option %q: %s", list.option+"="+glob, doubt))
			}
		}
	}
	for _, glob := range c.Scratch {
		if slices.Contains(c.Keep, glob) || slices.Contains(c.Keep, "*") {
			warnings = append(warnings, fmt.Sprintf("option %q: has no effect, since keep= matches the same and wins", "scratch="+glob))
		}
	}
	return warnings
}

var (
	// globItem finds a class, an escaped character or a plain one. Each matches one character.
	globItem   = regexp.MustCompile(`(?s)\[(\\.|[^\]\\])+\]|\\.|[^*]`)
	classRange = regexp.MustCompile(`(?s)\\?(.)-\\?(.)`)
)

// oddGlobs are valid, and match only what their writer did not mean.
var oddGlobs = []struct {
	shape *regexp.Regexp
	doubt string
}{
	{regexp.MustCompile(`^dev/shm/`), "matches only below a directory dev/shm inside the mount; drop that, or start with /"},
	{regexp.MustCompile(`^~/`), "matches only below a directory named ~; write the path below the mount"},
	{regexp.MustCompile(`^0x[[:xdigit:]]{8}$`), "matches a file of that name; for a SysV key write sysv: before it"},
	{regexp.MustCompile(`^!`), "matches only names that start with !, since a glob cannot be negated"},
	{regexp.MustCompile(`^=`), "matches only names that start with =; write one = after the option"},
	{regexp.MustCompile(`^\^|\$$|(^|[^\\])\\[dw]|[-_]\.[*+]|\][+]`), "is a glob, and no regular expression; use *, ? and [...]"},
	{regexp.MustCompile(`(^|[^\\])\\x[[:xdigit:]]{2}`), `does not match a backslash; write \\x or ?x in place of \x`},
	{regexp.MustCompile(`(^|[^\\])\\\*`), "matches only names with a real *; drop the backslash"},
	{regexp.MustCompile(`^(\\'|[“”‘’„«])`), "matches only names that start with a quotation mark"},
	{regexp.MustCompile(`[–—‐‑−]`), "has a typographic dash, which does not match -"},
	{regexp.MustCompile(`\*[,;|\s]`), "is one glob, and no list; repeat the option for each"},
}

func doubtOf(glob string) string {
	for part := range strings.SplitSeq(glob, "/") {
		if len(globItem.FindAllString(part, -1)) > unix.NAME_MAX {
			return fmt.Sprintf("can never match, since no name is longer than %d bytes", unix.NAME_MAX)
		}
	}
	for _, item := range globItem.FindAllString(glob, -1) {
		if item[0] != '[' {
			continue
		}
		for _, ends := range classRange.FindAllStringSubmatch(item[1:], -1) {
			if ends[1] > ends[2] {
				return fmt.Sprintf("has the range %s, which can never match; write %s-%s", ends[0], ends[2], ends[1])
			}
		}
	}
	words := strings.FieldsFunc(glob, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",;:*", r) })
	for _, word := range words {
		if name, _, hasValue := strings.Cut(word, "="); isOption(name) && (hasValue || strings.HasSuffix(name, "dry_run")) {
			return fmt.Sprintf("takes %s for a part of the glob; separate options with commas, outside any quotes", word)
		}
	}
	for _, odd := range oddGlobs {
		if odd.shape.MatchString(glob) {
			return odd.doubt
		}
	}
	return ""
}
