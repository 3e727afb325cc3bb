package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// More attributes to set, each to an Order as JSON.
const (
	AttrPinWhile        = "system.shmgc.pin-while"         // on the file itself
	AttrPinNamedSegment = "system.shmgc.pin-named-segment" // pins or unpins Order.Segment
	AttrRelease         = "system.shmgc.release"           // ends the holds of Order.Process
)

// Order says what one of these attributes is to act on.
type Order struct {
	// Process is the number of a pidfd that the caller has open, which unlike a
	// pid means the same in every namespace.
	Process *int    `json:"process,omitempty"`
	Owner   *uint32 `json:"owner,omitempty"` // if set, only this user's objects are meant
	// Before, if set, leaves out the objects that have changed since.
	Before  time.Time `json:"before,omitzero"`
	Segment int       `json:"segment"`
	// Namespace is the inode number of the segment's IPC namespace, or 0 for the caller's.
	Namespace uint64 `json:"namespace"`
	Unpin     bool   `json:"unpin"`
}

// UnpinsWhatIsGone reports whether setting attr to value is an unpin, and errno says
// that its file or segment is gone. If a worker has died over that request, this counts
// as success: the first attempt may have let the object be collected.
func UnpinsWhatIsGone(attr, value string, errno unix.Errno) bool {
	switch attr {
	case AttrPin:
		return value == flag(false) && errno == unix.ESTALE
	case AttrPinSegment:
		_, on, ok := ParsePinSegment(value)
		return ok && !on && errno == unix.EIDRM
	case AttrPinNamedSegment:
		var order Order
		err := json.Unmarshal([]byte(value), &order)
		return err == nil && order.Unpin && isNoSegment(errno)
	}
	return false
}

// isNoSegment reports whether a daemon has found no such segment, or no such namespace.
func isNoSegment(err error) bool { return errors.Is(err, unix.EIDRM) || errors.Is(err, unix.EINVAL) }

var errOldDaemon = errors.New("its daemon is of an earlier release, which cannot do that; upgrade it with shmgc reload")

// give sets an attribute of name to an order.
func give(name, attr string, order Order) error {
	if err := Ping(name); err != nil {
		return err
	}
	value, _ := json.Marshal(order) // it always encodes
	err := setAttr(name, attr, string(value))
	switch {
	case isUnsupported(err):
		err = errOldDaemon
	case errors.Is(err, unix.ESRCH):
		err = errors.New("the process has ended, or the daemon cannot see it")
	case errors.Is(err, unix.EPERM) && attr == AttrRelease:
		err = fmt.Errorf("%w: only root may release holds, with CAP_SYS_ADMIN", err)
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("%w: only root and its owner may pin or unpin it", err)
	}
	if attr != AttrPinNamedSegment {
		return explain(name, err)
	}
	switch {
	case isNoSegment(err):
		err = errors.New("no such segment; shmgc ls lists the names")
	case errors.Is(err, unix.ENOPROTOOPT):
		err = errors.New("this daemon has sysv=off and removes no segment")
	}
	return explain(SegmentName(order.Segment, order.Namespace), err)
}

// PinWhile is Pin until the process of a pidfd dies.
func PinWhile(name string, pidfd int) error { return give(name, AttrPinWhile, Order{Process: &pidfd}) }

// PinNamedSegment is PinSegment for any namespace, and with order.Process for a while.
func PinNamedSegment(dir string, order Order) error { return give(dir, AttrPinNamedSegment, order) }

// Release ends the holds that the process of a pidfd has on the objects of the
// daemon of dir. Unless owner is nil, only on that user's. before is as in Order.
func Release(dir string, pidfd int, owner *uint32, before time.Time) error {
	return give(dir, AttrRelease, Order{Process: &pidfd, Owner: owner, Before: before})
}

// SegmentName returns what the commands call a segment. namespace is 0 for the reader's own.
func SegmentName(id int, namespace uint64) string {
	if namespace == 0 {
		return fmt.Sprintf("sysv:%d", id)
	}
	return fmt.Sprintf("sysv:%d@%d", id, namespace)
}
