package proc

import (
	"testing"
	"time"
)

// A child must never seem older than its parent.
func TestNewsJustBeforeATickIsNeverLate(t *testing.T) {
	News{}.Ticks() // learns how long the machine has slept
	slept := time.Duration(suspended.Load())
	news := News{At: 1000*tick - slept%tick - 50*time.Microsecond}
	want := uint64((news.At + slept) / tick)
	for range 200_000 {
		if got := news.Ticks(); got != want {
			t.Fatalf("got tick %d, want %d", got, want)
		}
	}
}
