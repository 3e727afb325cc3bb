// Package defaults checks the files in /etc/default from which the systemd units
// take their options. systemd passes over a line that it does not understand, and
// the daemon would then start without the keep= or the dry_run on that line.
package defaults

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const byteOrderMark = "\ufeff"

var (
	// Before version 254, systemd lets a backslash continue a comment too.
	comment = regexp.MustCompile(`^\x{feff}?[ \t\r]*([#;](.*[^\\\n])?)?(\n|$)`)
	// A value is wholly in quotes, or has none at its start.
	assignment = regexp.MustCompile(`(?s)^[ \t]*(\w+)[ \t]*=[ \t]*` +
		`("(?:\\.|[^"\\])*"|'[^']*'|(?:\\[^\r]|[^"'\\\s])(?:\\[^\r]|[^\\\r\n])*|)[ \t\r]*(?:\n|$)`)
	runtimeVariable = regexp.MustCompile(`^(GO[A-Z]+|TZ)$`)
)

// Check fails unless all that text says reaches a daemon. variables are those
// that the units read from this file.
func Check(text string, variables ...string) error {
	values := map[string]string{}
	for _, name := range variables {
		values[name] = ""
	}
	for rest := text; rest != ""; {
		length, err := checkFirst(rest, values)
		if err != nil {
			number := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
			line, _, _ := strings.Cut(rest, "\n")
			return fmt.Errorf("line %d, %q: %w; the form is %s=collect=crashed,dry_run", number, line, err, variables[0])
		}
		rest = rest[length:]
	}
	return nil
}

// checkFirst checks the entry that text starts with, notes its value, and returns its length.
func checkFirst(text string, values map[string]string) (length int, err error) {
	if found := comment.FindString(text); found != "" {
		return len(found), nil
	}
	found := assignment.FindStringSubmatch(text)
	if found == nil {
		return 0, whyUnread(text)
	}
	name, value := found[1], strings.Trim(found[2], `"' `)
	earlier, isRead := values[name]
	switch {
	case runtimeVariable.MatchString(name):
		return len(found[0]), nil
	case !isRead:
		return 0, fmt.Errorf("no unit reads %s from this file", name)
	case earlier == "collect=crashed" && strings.Contains(","+value, ",collect="): // a line after those that are shipped
	case earlier != "" && earlier != value:
		return 0, fmt.Errorf("it drops the earlier %s; put all options on one line", earlier)
	}
	values[name] = value
	return len(found[0]), nil
}

func whyUnread(text string) error {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	_, value, _ := strings.Cut(line, "=")
	switch {
	case strings.HasPrefix(line, byteOrderMark):
		return errors.New("it starts with a byte order mark; save the file without one")
	case strings.Contains(line, "\x00"):
		return errors.New("it is not UTF-8; save the file as that")
	case strings.HasPrefix(line, "export"):
		return errors.New("systemd does not know export; drop that word")
	case strings.HasSuffix(strings.TrimSpace(line), `\`):
		return errors.New("the backslash at its end may or may not continue it; drop that")
	case strings.IndexAny(strings.TrimSpace(value), `"'`) == 0:
		return errors.New("its quote is not closed, or something follows it; a comment needs a line of its own")
	}
	return errors.New("it sets no variable")
}
