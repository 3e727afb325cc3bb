package gc

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
)

// Flags are what is known of an object's history. Their values are saved with
// the daemon's state and never change.
type Flags uint32

// The flags of an Object.
const (
	Pinned       Flags = 1 << iota
	Foreign            // made before the mount, or behind its back
	Unidentified       // some holder could not be identified or watched
	Special            // not a regular file, and never collected
	Plain              // WriteOnly under its first name. The flag of a plain file is Data
	Moved              // has a name that it did not get through the mount
	Unclaimed          // a segment that its creator did not opt in
	Reported           // a dry run has reported it; set and cleared by the Machine

	Data      // a plain file, and no segment
	Mappable  // a plain file that turns into a segment if its maker sizes it
	Semaphore // a segment that sem_open made
	OptedIn   // a SysV segment that was made under the shim

	// The Machine sets these when a process ends.

	MakerExited // its maker was not killed, and it was no segment then
	LeftCleanly // its maker, or at some time its last process, succeeded or ended in an unknown way
	Crashed     // its last process was killed, and none has held it since

	PinnedWhile // pinned until some process dies
	Dataless    // a directory, socket, FIFO or symlink, which goes only if its maker was killed
	Occupied    // a directory that is not empty; only ever among the Facts
	Reopened    // opened after a dry run had reported it

	Inert       // Dataless, and goes only as scratch
	Scratch     // all of its names were scratch when they were last looked at
	Unplaced    // it may belong with files of which nothing is known
	HiddenHeir  // a hold has passed to a process that cannot be seen
	FromShmOpen // a segment whatever its name is
	Condemned   // its set is being removed
	Sweeping    // the root of a store in which a sweep has set names aside

	// WriteOnly is a file that was created for writing only, as data is and segments are not.
	WriteOnly = Plain
	// AnyPin are the flags that a directory passes down to all that is below it.
	AnyPin = Pinned | PinnedWhile
	// forGood keep an object whatever the policy is and whatever its names are.
	forGood = Foreign | Unidentified | Special | Unclaimed
)

// Use is the kernel's word on an object.
type Use uint8

// The zero Use keeps the object.
const (
	Unconfirmed Use = iota // the kernel could not be asked
	InUse                  // open, mapped or attached
	Unused
	Announced // InUse, and the caller will say when that may have ended
)

// Facts are what is true of an object at the moment of a check.
type Facts struct {
	Use     Use
	Flags   Flags    // beyond the object's own, such as Pinned for a file below a pin
	Paths   []string // all names of a file, below the mount
	Partial bool     // it has too many, and Paths are some that decide for all
	Key     uint32   // of a segment; 0 if private
	Bytes   int64    // the space in the store that removal would free
}

// Policy holds the settings of the rule.
type Policy struct {
	Grace       time.Duration
	Keep        []string // globs; one that matches a directory keeps all below it
	KeepKeys    []uint32
	KeepPlain   bool
	DefaultKeep bool
	DryRun      bool
	// CrashedOnly keeps all that was not left by a crash. It includes KeepPlain.
	CrashedOnly bool
	// Scratch are globs, like Keep, for what neither KeepPlain nor CrashedOnly keeps.
	Scratch        []string
	DefaultScratch bool
	// Expire is how long those two keep what nobody holds or uses; 0 is for ever.
	Expire time.Duration
	// Off, unless it is empty, is why everything is kept.
	Off string
}

// defaultKeep names what is meant to outlive its maker and its login.
var defaultKeep = byStart(
	"bwactl", "bwaidx-*", // bwa's indexes
	"libpod_*lock*",                     // Podman's lock table
	"iox2_*",                            // iceoryx2's services
	".ecryptfs-*", "ecryptfs-*-Private", // a new user's passphrase, and a count of sessions
	"lldpad.state",                                     // passes from the initramfs to the system
	"sr_main", "sr_mod", "sr_ext", "sr_*.*", "srsub_*", // sysrepo's state, datastores and subscriptions
	"slsDetectorPackage_*", // the configuration of a detector
)

// globsByStart has globs under their first startLength bytes, none of which is a wildcard.
type globsByStart map[string][]string

const startLength = 3

func byStart(globs ...string) globsByStart {
	list := globsByStart{}
	for _, glob := range globs {
		start := glob[:startLength]
		if strings.ContainsAny(start, `*?[\`) {
			panic("a wildcard comes too early in " + glob)
		}
		list[start] = append(list[start], glob)
	}
	return list
}

// WithScratch returns flags with Scratch brought up to date, if f has any names.
func (p *Policy) WithScratch(flags Flags, f Facts) Flags {
	isData := func(name string) bool {
		return match(p.Scratch, name) == "" && (!p.DefaultScratch || defaultScratch.match(name) == "")
	}
	switch {
	case len(f.Paths) == 0:
		return flags
	case f.Partial || slices.ContainsFunc(f.Paths, isData):
		return flags &^ Scratch
	}
	return flags | Scratch
}

// Keeps returns why an object is exempt from collection, or "" if it is not.
// It looks neither at the object's set nor at the time: see Expire.
func (p *Policy) Keeps(flags Flags, f Facts) string {
	reason, _ := p.keeps(p.WithScratch(flags, f)|f.Flags, f)
	return reason
}

// keeps is the policy table. It also says whether the reason is one that expires.
func (p *Policy) keeps(flags Flags, f Facts) (reason string, expires bool) {
	if reason := p.keepsForEver(flags, f); reason != "" {
		return reason, false
	}
	switch {
	case flags&Scratch != 0:
	case flags&(Data|WriteOnly) != 0 && p.KeepPlain:
		return "a plain file (keep_plain)", true
	case flags&(Data|WriteOnly) != 0 && p.CrashedOnly:
		return "a plain file (collect=crashed)", true
	case flags&(LeftCleanly|OptedIn) == LeftCleanly && p.CrashedOnly:
		return "not left by a crash (collect=crashed)", true
	}
	return "", false
}

func (p *Policy) keepsForEver(flags Flags, f Facts) string {
	switch {
	case flags&Pinned != 0:
		return "pinned"
	case flags&PinnedWhile != 0:
		return "pinned while a process lives"
	case flags&Foreign != 0:
		return "made before the mount or outside it"
	case flags&Special != 0, flags&(Inert|Scratch) == Inert:
		return "not a regular file"
	case p.Off != "":
		return p.Off
	case flags&Unclaimed != 0:
		return "not made under the shim"
	case flags&(Dataless|MakerExited|Scratch) == Dataless|MakerExited:
		return "its maker exited"
	case flags&(Unidentified|HiddenHeir) != 0:
		return "a holder could not be identified or watched"
	case flags&Moved != 0:
		return "renamed or linked outside the mount"
	case flags&(Unplaced|Data|Scratch) == Unplaced|Data:
		return "may belong with files that the daemon did not see made"
	case f.Key != 0 && slices.Contains(p.KeepKeys, f.Key):
		return fmt.Sprintf("keep=sysv:0x%08x", f.Key)
	}
	for _, name := range f.Paths {
		if glob := match(p.Keep, name); glob != "" {
			return "keep=" + glob
		}
		if glob := defaultKeep.match(name); glob != "" && p.DefaultKeep {
			return "default keep list: " + glob
		}
	}
	if flags&Occupied != 0 {
		return "not empty"
	}
	return ""
}

// match returns the first glob that matches name or a directory above it.
func match(globs []string, name string) string {
	for _, glob := range globs {
		for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
			if ok, _ := path.Match(glob, name[:end]); ok {
				return glob
			}
		}
	}
	return ""
}

// match returns the first glob that matches a part of name.
// A subdirectory may be bound as some container's /dev/shm, so any depth counts.
func (list globsByStart) match(name string) string {
	for part := range strings.SplitSeq(name, "/") {
		if len(part) < startLength {
			continue
		}
		for _, glob := range list[part[:startLength]] {
			if ok, _ := path.Match(glob, part); ok {
				return glob
			}
		}
	}
	return ""
}
