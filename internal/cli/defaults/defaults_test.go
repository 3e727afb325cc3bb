package defaults

import (
	"os"
	"strings"
	"testing"
)

func check(text string) error { return Check(text, "SHMGC_OPTIONS", "SHMGC_WATCH_OPTIONS") }

func TestWhatSystemdReadsWholePasses(t *testing.T) {
	shipped, err := os.ReadFile("../../../packaging/systemd/default")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		"", "\n\n", string(shipped), byteOrderMark + string(shipped), strings.ReplaceAll(string(shipped), "\n", "\r\n"),
		string(shipped) + "SHMGC_OPTIONS=dry_run,collect=dead\nSHMGC_WATCH_OPTIONS=dry_run",
		"  SHMGC_OPTIONS = dry_run \n; a comment", "SHMGC_OPTIONS=\"dry_run,\n  keep='a*'\"\n", "SHMGC_OPTIONS=dry_run,\\\nkeep=a\n",
		`SHMGC_OPTIONS='keep="a b"'`, `SHMGC_OPTIONS=keep="a b"`, "GOMAXPROCS=2\nGOMAXPROCS=3\n",
	} {
		if err := check(text); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestWhatSystemdWouldDropIsRefused(t *testing.T) {
	for text, cause := range map[string]string{
		"export SHMGC_OPTIONS=dry_run":                           "does not know export",
		byteOrderMark + "SHMGC_OPTIONS=dry_run":                  "byte order mark",
		"\xff\xfeS\x00H\x00":                                     "not UTF-8",
		"# a\n\nSHMGC_OPTS=dry_run":                              "line 3",
		"shmgc_options=dry_run":                                  "no unit reads shmgc_options",
		"SHMGC_OPTIONS=grace=5\nkeep=a*":                         "no unit reads keep",
		"SHMGC_OPTIONS=grace=5,\ndry_run":                        "sets no variable",
		"SHMGC_OPTIONS: dry_run":                                 "sets no variable",
		"SHMGC_OPTIONS+=dry_run":                                 "sets no variable",
		`SHMGC_OPTIONS="keep=a*" dry_run`:                        "something follows",
		`SHMGC_OPTIONS="keep=a*" # ours`:                         "a comment needs",
		"SHMGC_OPTIONS='keep=a*\n":                               "not closed",
		"# a \\\nSHMGC_OPTIONS=dry_run":                          "backslash",
		"SHMGC_OPTIONS=grace=5,\\\r\ndry_run\r\n":                "backslash",
		"SHMGC_OPTIONS=collect=crashed\nSHMGC_OPTIONS=keep=a*":   "drops the earlier collect=crashed",
		"SHMGC_OPTIONS=collect=crashed\nSHMGC_OPTIONS=nodry_run": "drops the earlier collect=crashed",
		"SHMGC_OPTIONS=dry_run\nSHMGC_OPTIONS=keep=a*\n":         "drops the earlier dry_run",
	} {
		if err := check(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}
