package logs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"shmgc/internal/base/place"
)

// line is what the tests read of the log.
type line struct {
	Msg, Name    string
	Workload     place.Workload
	Count, Bytes int
}

// rig is a queued logger whose reader is stalled, except during read.
type rig struct {
	*slog.Logger
	t      *testing.T
	queue  *queue
	limits *limits
}

func withRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		lines := newHandler(q, "json")
		l := newLimits(slog.New(lines), q)
		test(rig{slog.New(limited{lines, l}), t, q, l})
	})
}

func (r rig) events(pod string, n int) {
	p := place.Place{Tmpfs: pod, Workload: place.Workload{Pod: pod}}
	for range n {
		r.InfoContext(About(p, 4096), "collect", "name", strings.Repeat("n", 500))
	}
}

// read empties the queue until nothing more comes, and returns by pod the events that were logged and summed up.
func (r rig) read() (logged, summed map[string]int) {
	logged, summed = map[string]int{}, map[string]int{}
	for range 2 * burst / perSecond {
		lines, dropped := r.queue.take()
		if dropped > 0 {
			r.t.Errorf("%d lines were dropped, and are in no sum", dropped)
		}
		for _, text := range lines {
			r.queue.free(len(text))
			var l line
			if err := json.Unmarshal(text, &l); err != nil || l.Bytes != 4096*l.Count {
				r.t.Fatalf("%s: %v", text, err)
			}
			if l.Msg == "collect" {
				logged[l.Workload.Pod]++
			}
			summed[l.Workload.Pod] += l.Count
		}
		time.Sleep(sumEvery)
		synctest.Wait()
	}
	if len(r.limits.accounts) > 0 {
		r.t.Errorf("%d accounts outlast their events", len(r.limits.accounts))
	}
	return logged, summed
}

func TestEachTmpfsHasItsOwnLimit(t *testing.T) {
	withRig(t, func(r rig) {
		r.events("loud", 3000)
		r.events("quiet", 5)
		logged, summed := r.read()
		if logged["loud"] != burst || summed["loud"] != 3000-burst || logged["quiet"] != 5 {
			t.Errorf("logged %v, summed up %v", logged, summed)
		}
	})
}

func TestFloodForAStalledReaderLeavesRoomForOthers(t *testing.T) {
	withRig(t, func(r rig) {
		for range 1000 {
			r.events("loud", 20)
			time.Sleep(time.Second)
		}
		r.events("quiet", 5)
		logged, summed := r.read()
		if summed["loud"] == 0 || logged["loud"]+summed["loud"] != 20_000 || logged["quiet"] != 5 {
			t.Errorf("logged %v, summed up %v", logged, summed)
		}
	})
}

func TestAnyNumberOfTmpfsIsSummedUpInBoundedMemory(t *testing.T) {
	withRig(t, func(r rig) {
		const pods, each = 3 * maxAccounts, 3
		for pod := range pods {
			r.events(fmt.Sprint(pod), each)
		}
		if n := len(r.limits.accounts); n > maxAccounts+1 {
			t.Errorf("there are %d accounts", n)
		}
		total := 0
		logged, summed := r.read()
		for pod := range summed {
			total += logged[pod] + summed[pod]
		}
		if total != pods*each {
			t.Errorf("%d events of %d are accounted for", total, pods*each)
		}
	})
}

func TestDroppedLinesAreCounted(t *testing.T) {
	q := newQueue()
	for range 10 {
		_, _ = q.Write(make([]byte, queueSize/4))
	}
	close(q.filled)
	var out, notes bytes.Buffer
	q.drain(&out, New(&notes, ""))
	if out.Len() != queueSize || q.backlog() != 0 || !strings.Contains(notes.String(), "count=6") {
		t.Errorf("wrote %d bytes, left %d, and noted %q", out.Len(), q.backlog(), &notes)
	}
}

func TestFormats(t *testing.T) {
	p := place.Place{Where: "web-0", Workload: place.Workload{Namespace: "shop", Pod: "web-0"}}
	for format, want := range map[string]string{
		"":     `name="a\xff\n" where=web-0 workload.namespace=shop workload.pod=web-0` + "\n",
		"json": `"name":"a\\xff\n","where":"web-0","workload":{"namespace":"shop","pod":"web-0"}}` + "\n",
	} {
		var info, warning bytes.Buffer
		New(&info, format).Info("collect", "name", "a\xff\n", Place(place.Place{}), Place(p))
		if !strings.HasSuffix(info.String(), want) {
			t.Errorf("got %s, want %s", &info, want)
		}
		New(&warning, format).Warn(`,"level":"INFO", level=INFO`)
		if !IsInfo(info.String()) || IsInfo(warning.String()) {
			t.Errorf("the level of %q or %q is mistaken", &info, &warning)
		}
	}
}
