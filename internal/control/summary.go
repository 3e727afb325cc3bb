package control

import (
	"errors"
	"fmt"
	"time"

	"shmgc/internal/base/place"
)

// Group is a row of a dry run's summary: objects that would have gone, or that
// were opened after they would have gone.
type Group struct {
	Opened bool   `json:"opened_after"`
	Kind   string `json:"kind"`
	place.Place
	UID     *uint32 `json:"uid"`     // the owner; nil for several
	Program string  `json:"program"` // the maker: "?" if unknown, and "*" for several
	// Pattern is a glob that matches every name. For segments it is sysv:KEY, or
	// sysv:* if they are private or have several keys.
	Pattern string `json:"pattern"`
	// Folded says that the summary had no room for finer rows.
	Folded bool `json:"folded,omitempty"`
	Usage
	// InSets, Scratch and Expired count those that would have gone with others, as scratch, and by expire=.
	InSets  int64     `json:"in_sets,omitempty"`
	Scratch int64     `json:"scratch,omitempty"`
	Expired int64     `json:"expired,omitempty"`
	Makers  Ends      `json:"makers"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	Example Name      `json:"example"`             // the latest
	By      *Process  `json:"opened_by,omitempty"` // who opened the example
	// Prevent has the options, each of which alone would have kept them all. The narrowest is first.
	Prevent []string `json:"prevent"`
	// InForce is the one of those that is set now, if any.
	InForce string `json:"in_force,omitempty"`
	// Ask is, in a row of what was opened, how its workload can prevent that for itself alone.
	Ask *Ask `json:"ask,omitempty"`
}

// Ask is a value for the annotation shmgc/watch, or for SHMGC_WATCH. It has what the
// workload asks for already, and an option for each of its rows.
type Ask struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Adds says that Value has only the new options, since the workload has several values.
	Adds bool `json:"adds,omitempty"`
}

// Ends counts objects by how their makers ended.
type Ends struct {
	Killed  int64 `json:"killed"` // by a signal
	Failed  int64 `json:"failed"` // with another status than 0
	Exited  int64 `json:"exited"`
	Unknown int64 `json:"unknown"`
}

// Summary returns the caller's rows of the dry run's summary. status is the daemon's,
// and was asked for first, which has it catch up.
func Summary(dir string, status Status) ([]Group, error) {
	groups, _, err := pages[Group](dir, AttrSummary, 0)
	if errors.Is(err, ErrNotMount) || errors.Is(err, ErrNoWatcher) {
		err = fmt.Errorf("the daemon is shmgc %s, which keeps no summary; upgrade it with: shmgc reload", status.Version)
	}
	return groups, err
}
