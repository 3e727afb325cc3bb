package filter

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"shmgc/mountopts"
)

// parseTime reads a moment, or how long ago it was. What is typed may name a
// whole day, minute or second, so it returns the first and the last instant of that.
func parseTime(word string, now time.Time) (start, end time.Time, err error) {
	plain := strings.ToLower(strings.Join(strings.Fields(word), " "))
	if plain == "now" {
		return now, now, nil
	}
	if seconds, err := strconv.ParseInt(strings.TrimPrefix(plain, "@"), 10, 40); err == nil && plain[0] == '@' {
		return time.Unix(seconds, 0), time.Unix(seconds+1, -1), nil
	}
	if start, end, ok := parseCalendar(plain, now); ok {
		return start, end, nil
	}
	switch {
	case longNumber.MatchString(plain):
		return start, end, fmt.Errorf("%q may be a date or a number of seconds; write 2026-03-01, @%s (since 1970) or %[2]ss (ago)", word, plain)
	case monthsOrMinutes.MatchString(word):
		return start, end, fmt.Errorf("%q may be minutes or months; write 30m or 30d", word)
	}
	ago, ok := parseAgo(plain)
	if !ok {
		return start, end, fmt.Errorf("%q is not a time; write it like 90m, '2 days ago', yesterday, 14:30 or '2026-03-01 14:30'", word)
	}
	return now.Add(-ago), now.Add(-ago), nil
}

// Age returns how long before now a time was, or began. It is for a command that
// removes what is older, so it takes neither a minus sign nor the future.
func Age(word string, now time.Time) (time.Duration, error) {
	if age, err := mountopts.ParseDuration(word); err == nil {
		return age, nil
	}
	start, _, err := parseTime(word, now)
	if err == nil && (start.After(now) || strings.HasPrefix(strings.TrimSpace(word), "-")) {
		err = fmt.Errorf("%q is not in the past; write it like 90m, 2d or yesterday", word)
	}
	return now.Sub(start), err
}

var (
	longNumber      = regexp.MustCompile(`^\d{8,}$`)
	monthsOrMinutes = regexp.MustCompile(`^\s*-?\d+ ?M\s*$`)
	amount          = regexp.MustCompile(`^([\d.]+) ?([a-z]*),? ?`)
	dayAndClock     = regexp.MustCompile(`^(today|yesterday|\d{4}[-/.]\d\d?[-/.]\d\d?)?[ t]?(\d\d?:\d\d.*)?$`)
)

// parseCalendar reads a day, a time of day, or both. Without a zone it is local time.
func parseCalendar(plain string, now time.Time) (start, end time.Time, ok bool) {
	parts := dayAndClock.FindStringSubmatch(plain)
	if parts == nil || plain == "" {
		return start, end, false
	}
	day, clock := strings.NewReplacer("/", "-", ".", "-").Replace(parts[1]), strings.ToUpper(strings.ReplaceAll(parts[2], " ", ""))
	switch day {
	case "", "today":
		day = now.Format(time.DateOnly)
	case "yesterday":
		day = now.AddDate(0, 0, -1).Format(time.DateOnly)
	}
	if clock == "" {
		start, err := time.ParseInLocation("2006-1-2", day, now.Location())
		return start, start.AddDate(0, 0, 1).Add(-1), err == nil
	}
	clock = strings.Replace(clock, "UTC", "Z", 1)
	for layout, length := range map[string]time.Duration{"15:04": time.Minute, "15:04:05": time.Second, "3:04PM": time.Minute} {
		for _, zone := range []string{"", "Z07:00", "Z0700"} {
			start, err := time.ParseInLocation("2006-1-2 "+layout+zone, day+" "+clock, now.Location())
			if err == nil && start.Nanosecond() != 0 {
				return start, start, true
			} else if err == nil {
				return start, start.Add(length - 1), true
			}
		}
	}
	return start, end, false
}

var units = map[string]time.Duration{
	"ms": time.Millisecond,
	"s":  time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour,
	"w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
}

// parseAgo reads a duration as an option takes it, or such as "1 hour 30 min ago" or "-2w".
func parseAgo(plain string) (total time.Duration, ok bool) {
	rest := strings.TrimSuffix(strings.TrimPrefix(plain, "-"), " ago")
	if d, err := mountopts.ParseDuration(rest); err == nil {
		return d, true
	}
	for rest != "" {
		parts := amount.FindStringSubmatch(rest)
		if parts == nil {
			return 0, false
		}
		unit, known := units[parts[2]]
		if !known {
			unit, known = units[strings.TrimSuffix(parts[2], "s")]
		}
		count, err := strconv.ParseFloat(parts[1], 64)
		if !known || err != nil || count*float64(unit) >= float64(mountopts.Never-total) {
			return 0, false
		}
		total += time.Duration(count * float64(unit))
		rest, ok = rest[len(parts[0]):], true
	}
	return total, ok
}
