package cli_test

import (
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

func TestHelpHasTheAdvancedLast(t *testing.T) {
	Isolated(t, func(e *Env) {
		for command, words := range map[string]struct{ everyday, advanced string }{
			"":      {"run mount watch doctor", "release completion"},
			"mount": {"collect=crashed dry_run keep= expire=", "holders=opener spin= passthrough= --mkdir"},
			"watch": {"--all dry_run keep= only=", "holders= sysv= --standby"},
			"run":   {"--share size=", "--cached"},
		} {
			first, rest, _ := strings.Cut(e.Sh("shmgc "+command+" --help"), "\nAdvanced")
			e.Contains(first, strings.Fields(words.everyday)...)
			for word := range strings.FieldsSeq(words.advanced) {
				e.Contains(rest, word)
				e.Equal(word+" comes first", strings.Contains(first, word), false)
			}
		}
	})
}
