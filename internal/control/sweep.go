package control

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
)

// AttrSwept is an attribute to get, followed by "ID.OFFSET": a SweepPage of the order with that ID.
const AttrSwept = "system.shmgc.swept."

// ParseSwept reads the name of such an attribute. No order has the id 0.
func ParseSwept(attr string) (id, offset uint64) {
	_, _ = fmt.Sscanf(attr, AttrSwept+"%d.%d", &id, &offset)
	return id, offset
}

// SweepOrder says how to sweep.
type SweepOrder struct {
	// ID is random. With 0 a daemon only says whether it would take the order.
	ID          uint64
	Delete      bool
	EmptyDirs   bool
	Before      time.Time // what was used later stays
	Keep        []string
	KeepKeys    []uint32
	DefaultKeep bool   // the default keep list counts
	Covered     []Name // the mount points, from the filesystem's root
	Bound       []Name // what is bound elsewhere, likewise
}

// AddMounts adds what any process has mounted on the filesystems, or has bound from them.
func (o *SweepOrder) AddMounts(devices ...uint64) error {
	points, bound, err := proc.MountPoints(devices...)
	for _, point := range points {
		o.Covered = append(o.Covered, NameOf(point))
	}
	for _, path := range bound {
		o.Bound = append(o.Bound, NameOf(path))
	}
	return err
}

// Spares settles f if a keep rule or its age saves it.
func (o *SweepOrder) Spares(f *Finding, facts gc.Facts) bool {
	policy := gc.Policy{Keep: o.Keep, KeepKeys: o.KeepKeys, DefaultKeep: o.DefaultKeep}
	if reason := policy.Keeps(0, facts); reason != "" {
		f.Settle(StateKept, reason)
	} else if f.Modified.After(o.Before) {
		f.Settle(StateKept, "used more recently than --older-than")
	}
	return f.State != ""
}

// Finding is a file, a directory or a segment, and what a sweep did with it. Its State is
// orphan if it may go, and Modified is when it was last used as far as the kernel tells.
type Finding struct {
	Entry
	Removed bool `json:"removed"`
	Failed  bool `json:"failed,omitempty"` // it should have gone, or been looked at; Reason says why not
}

// WouldGo is the reason of an orphan that was not removed.
const WouldGo = "would be removed"

// Settle says how things stand with f.
func (f *Finding) Settle(state, reason string) { f.State, f.Reason = state, reason }

// Fail says what could not be done with f.
func (f *Finding) Fail(what string, err error) {
	f.State, f.Reason, f.Failed = StateKept, fmt.Sprintf("cannot %s: %v", what, err), true
}

// SweepReport is the outcome of an order.
type SweepReport struct {
	Findings []*Finding
	Error    string
}

// SweepPage has a part of a SweepReport's JSON, or none while the sweep goes on.
type SweepPage struct {
	Seen int64 // how many names were looked at so far
	Part []byte
	Done bool
}

// OfferSweep sends an order to the daemon of dir. That of an earlier release answers EINVAL or EOPNOTSUPP.
func OfferSweep(dir string, order SweepOrder) error {
	value, _ := json.Marshal(SweepRequest{Order: &order}) // it always encodes
	if len(value) > MaxReply/2 {
		return errors.New("there are too many --keep patterns, or mounts on and from it, for one request")
	}
	return setAttr(dir, AttrSweep, string(value))
}

// Sweep has the daemon of dir carry out an order, and adds its progress to seen.
func Sweep(dir string, order SweepOrder, seen *atomic.Int64) ([]*Finding, error) {
	_ = binary.Read(rand.Reader, binary.NativeEndian, &order.ID) // cannot fail
	order.ID |= 1
	if err := OfferSweep(dir, order); err != nil {
		return nil, err
	}
	var encoded []byte
	before := seen.Load()
	for page := (SweepPage{}); !page.Done; {
		value, err := getAttr(dir, fmt.Sprintf("%s%d.%d", AttrSwept, order.ID, len(encoded)))
		if errors.Is(err, unix.ESRCH) {
			err = errors.New("the daemon has broken the sweep off; shmgc events shows what went, and another sweep takes the rest")
		} else if err == nil {
			err = json.Unmarshal(value, &page)
		}
		if err != nil {
			return nil, err
		}
		seen.Store(before + page.Seen)
		if encoded = append(encoded, page.Part...); len(page.Part) == 0 {
			time.Sleep(10 * time.Millisecond)
		}
	}
	var report SweepReport
	if err := json.Unmarshal(encoded, &report); err != nil || report.Error == "" {
		return report.Findings, err
	}
	return nil, errors.New(report.Error)
}

// SweepRequest is the value of AttrSweep. It has an Order, or else it comes from
// the command of an earlier release, which finds the targets itself and asks a mount about them.
//
// Without Delete the answer is about the first target: success if it may go, or
// else an errno. With Delete each target goes if it may, and the answer is success.
type SweepRequest struct {
	Order *SweepOrder

	Delete      bool
	DefaultKeep bool      // the default keep list counts
	Directories bool      // some targets are; with Delete the daemon then looks at every process
	Before      time.Time // a file that was used later stays
	Targets     []SweepTarget
}

// SweepTarget is a regular file, or an empty directory.
type SweepTarget struct {
	Inode uint64
	Paths [][]byte // all its names, relative to the directory that is asked
}

// MaxSweepTargets bounds the targets of a request, each of which takes the daemon three descriptors.
const MaxSweepTargets = 128

// Why a file or a directory stays.
const (
	SweepTracked     = unix.EALREADY // the daemon saw it made, and the rule decides
	SweepKept        = unix.ENOKEY   // by a pin, an option or a holder that is not known
	SweepHeld        = unix.EUSERS   // a process that has opened it lives
	SweepInUse       = unix.EBUSY
	SweepUnconfirmed = unix.ENOLCK // the kernel does not say whether it is in use
	SweepChanged     = unix.EAGAIN // it is not as the request says
)
