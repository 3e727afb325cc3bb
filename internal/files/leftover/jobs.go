package leftover

import (
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
)

// A daemon sweeps in the background, and the command asks for the report until
// that is ready. The work goes on only while it asks, so it stops with the command.
const (
	pauseAfter   = 500 * time.Millisecond
	abandonAfter = 30 * time.Second
)

// Jobs are the sweeps that a daemon was ordered to make. They are safe for concurrent use.
type Jobs struct{ byID sync.Map }

// Job is one of them.
type Job struct {
	Seen atomic.Int64

	asked  atomic.Pointer[time.Time]
	report atomic.Pointer[[]byte] // a control.SweepReport
}

// Start has sweep run in the background, unless the id is 0 or that was done for it.
func (all *Jobs) Start(id uint64, sweep func(*Job) ([]*control.Finding, error)) {
	if id == 0 {
		return
	}
	j := &Job{}
	j.asked.Store(new(time.Now()))
	if _, isRepeated := all.byID.LoadOrStore(id, j); isRepeated {
		return
	}
	go func() {
		defer all.byID.Delete(id)
		findings, err := sweep(j)
		report := control.SweepReport{Findings: findings}
		if err != nil {
			report.Error = err.Error()
		}
		encoded, _ := json.Marshal(report) // it always encodes
		j.report.Store(&encoded)
		for j.unaskedFor() < abandonAfter {
			time.Sleep(time.Second)
		}
	}()
}

func (j *Job) unaskedFor() time.Duration { return time.Since(*j.asked.Load()) }

// AwaitInterest returns once the command has lately asked for the report, or fails.
func (j *Job) AwaitInterest() error {
	for start := time.Now(); j.unaskedFor() > pauseAfter; time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > abandonAfter {
			return errors.New("the command has stopped asking")
		}
	}
	return nil
}

// Page answers control.AttrSwept. Only who has given the order knows its id.
func (all *Jobs) Page(attr string) ([]byte, error) {
	id, offset := control.ParseSwept(attr)
	found, ok := all.byID.Load(id)
	if !ok {
		return nil, unix.ESRCH
	}
	j := found.(*Job)
	j.asked.Store(new(time.Now()))
	page := control.SweepPage{Seen: j.Seen.Load()}
	if report := j.report.Load(); report != nil {
		rest := (*report)[min(offset, uint64(len(*report))):]
		page.Part = rest[:min(len(rest), control.MaxReply/2)]
		page.Done = len(page.Part) == len(rest)
	}
	return json.Marshal(page)
}
