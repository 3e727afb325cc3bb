package control

import (
	"encoding/json"
	"time"

	"golang.org/x/sys/unix"
)

// SweepRequest asks a mount about what it does not collect, because that was made
// before the mount or outside it. The command finds such things, and the daemon
// confirms each and removes it.
//
// Without Delete the answer is about the first target: success if it may go, or
// else an errno. With Delete each target goes if it may, and the answer is success.
type SweepRequest struct {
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

// Why a SweepTarget stays.
const (
	SweepTracked     = unix.EALREADY // it was made on the mount, and the rule decides
	SweepKept        = unix.ENOKEY   // by a pin, an option or a holder that is not known
	SweepHeld        = unix.EUSERS   // a process that has opened it lives
	SweepInUse       = unix.EBUSY
	SweepUnconfirmed = unix.ENOLCK // the kernel does not say whether it is in use
	SweepChanged     = unix.EAGAIN // it is not as the request says
)

// AskToSweep sends a request to the mount that the open directory dir is on.
func AskToSweep(dir int, r SweepRequest) error {
	value, _ := json.Marshal(r) // it always encodes
	return unix.Fsetxattr(dir, AttrSweep, value, 0)
}
