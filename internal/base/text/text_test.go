package text

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

func FuzzEscape(f *testing.F) {
	f.Add("a\x1b[2J\xff\\\u202e'é")
	f.Fuzz(func(t *testing.T, s string) {
		escaped := Escape(s)
		back, err := strconv.Unquote(`"` + strings.ReplaceAll(escaped, `"`, `\"`) + `"`)
		if err != nil || back != s || strings.ContainsFunc(escaped, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("%q became %q", s, escaped)
		}
	})
}

func TestUnits(t *testing.T) {
	got := strings.Join([]string{Size(999), Size(1000), Size(10 << 20), Size(1<<63 - 1), Age(-1), Age(90 * time.Minute), Age(72 * time.Hour), Count(1, "file")}, ", ")
	if want := "999 B, 1.0 KiB, 10 MiB, 8.0 EiB, 0s, 90m, 3d, 1 file"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
