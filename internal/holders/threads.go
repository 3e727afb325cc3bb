package holders

import (
	"errors"
	"math"

	"github.com/dgraph-io/ristretto/v2"
	"golang.org/x/sys/unix"
)

// threadCache spares a /proc read for each request of a thread that is not its
// process's first. It may drop, refuse or delay entries, which costs only that read.
type threadCache struct {
	cache *ristretto.Cache[int, *Holder]
	added int
}

const maxThreads = 8192

func (t *threadCache) get(tid int) *Holder {
	h, _ := t.cache.Get(tid) // a nil cache is empty
	if !h.Alive() {
		return nil
	}
	// Signal 0 tells whether the thread still belongs to that process.
	if err := unix.Tgkill(h.PID, tid, 0); err != nil && !errors.Is(err, unix.EPERM) {
		return nil
	}
	return h
}

func (t *threadCache) set(tid int, h *Holder) {
	// A full cache prefers the entries that were read before, which here are
	// those of dead threads. So start afresh.
	if t.added%maxThreads == 0 {
		go t.cache.Close()
		t.cache, _ = ristretto.NewCache(&ristretto.Config[int, *Holder]{ // fails only for a bad config
			NumCounters: 4 * maxThreads, MaxCost: maxThreads, BufferItems: 64, IgnoreInternalCost: true,
			TtlTickerDurationInSec: math.MaxInt32, // no entry expires, so never wake up for it
		})
	}
	t.added++
	t.cache.Set(tid, h, 1)
}
