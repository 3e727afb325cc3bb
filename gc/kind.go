package gc

import (
	"path"
	"strings"
)

// People keep two kinds of thing in shared memory. A segment is made to be
// mapped, and is a leak once its holders are dead. A plain file is data that a
// short command often makes for a script that goes on.
//
// Every file starts out plain, with the flag Data, and the functions here say
// when it turns into a segment. SysV segments never have that flag.

// Creation is how a file was opened when it was made.
type Creation struct {
	Read, Write bool
	NoFollow    bool // with O_NOFOLLOW, as by shm_open
	InRoot      bool // directly in the mount
}

// Flags returns the flags of a new file.
func (c Creation) Flags() Flags {
	switch {
	case c.Write && !c.Read:
		return Data | Plain
	case c.Write && (c.InRoot || c.NoFollow):
		return Data | Mappable
	}
	return Data
}

// Sized returns a file's flags after its maker has given it a size while it was empty.
func (f Flags) Sized() Flags {
	if f&Mappable != 0 {
		return f &^ (Data | Mappable)
	}
	return f
}

// Mapped returns a file's flags after its maker was seen to have it mapped for
// writing. That is for an engine that does not see how a file is made.
func (f Flags) Mapped() Flags { return f &^ (Data | Mappable) }

// RenamedUntouched returns a file's flags after its maker has renamed it while it
// took no memory. Nobody publishes a segment that they have not set up, but that
// is how rsync --sparse finishes a file of zeros.
func (f Flags) RenamedUntouched() Flags { return f | Data }

// Linked returns a file's flags after its maker has linked it from one name to
// another. That is how sem_open puts a semaphore in place: glibc under a name
// that starts with "sem.", and musl from one like "tmp-123".
func (f Flags) Linked(from, to string, size int64) Flags {
	fromMusl, _ := path.Match("tmp-[0-9]*", from)
	sizeOfSemaphore := size == 32 || size == 16
	if f&Plain == 0 && sizeOfSemaphore && (strings.HasPrefix(to, "sem.") || fromMusl) {
		return f&^(Data|Mappable) | Semaphore
	}
	return f
}

// MayBeLocked reports whether a file is a semaphore whose last holder was killed,
// perhaps before it could post. Whoever opens such an orphan is better off without it.
func (f Flags) MayBeLocked() bool { return f&Semaphore != 0 && f&Crashed != 0 }
