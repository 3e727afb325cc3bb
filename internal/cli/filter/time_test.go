package filter

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

var now = time.Date(2026, 3, 10, 15, 0, 0, 0, time.FixedZone("", 2*3600))

func TestTimesAsPeopleTypeThem(t *testing.T) {
	for want, words := range map[string][]string{
		"03-10 13:30:00 to 03-10 13:30:00": {"90m", "5400", "1h30m", "1.5h", "-90min", " 90 Minutes  ago\r\n", "1 hour, 30 mins ago"},
		"02-24 15:00:00 to 02-24 15:00:00": {"2w", "14d", "14D", "2 weeks ago"},
		"03-09 00:00:00 to 03-09 23:59:59": {"yesterday", "2026-03-09", "2026/3/9"},
		"03-10 14:30:00 to 03-10 14:30:59": {"14:30", "Today 14:30", "2:30 pm", "2026-03-10T14:30", "2026-03-10 12:30 UTC"},
		"03-10 09:05:07 to 03-10 09:05:07": {"9:05:07", "2026-03-10T07:05:07Z", "2026-03-10 08:05:07 +0100", "2026-03-10T09:05:07.25+02:00", "@1773126307"},
	} {
		for _, word := range words {
			start, end, err := parseTime(word, now)
			const layout = "01-02 15:04:05"
			if got := start.In(now.Location()).Format(layout) + " to " + end.In(now.Location()).Format(layout); err != nil || got != want {
				t.Errorf("%q: got %s, %v; want %s", word, got, err, want)
			}
		}
	}
}

func TestWhatIsNoTimeOrMayBeTwoIsRefusedByName(t *testing.T) {
	for _, word := range []string{"", "-", "soon", "01/02/2026", "2026-02-30", "25:00", "20260301", "1773126307", "3M", "1,5h", "2 months", "99999999w", "+1h"} {
		if start, _, err := parseTime(word, now); err == nil || !strings.Contains(err.Error(), strconv.Quote(word)) {
			t.Errorf("%q: got %v, %v", word, start, err)
		}
	}
}
