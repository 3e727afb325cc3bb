package presence

import (
	"maps"
	"testing"
)

func TestSkippedOrRepeatedLineChangesNoCount(t *testing.T) {
	repeated, skipped, shared, brief := lock{offset: 1}, lock{offset: 2}, lock{offset: 3}, lock{offset: 4}
	got := middleCounts([]map[lock]int{
		{repeated: 2, shared: 2},
		{repeated: 1, skipped: 1, shared: 1, brief: 1},
		{repeated: 1, skipped: 1, shared: 2},
	})
	if want := (map[lock]int{repeated: 1, skipped: 1, shared: 2, brief: 1}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
