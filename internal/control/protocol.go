// Package control is the protocol between the commands and the daemon, and
// its client.
//
// Messages travel as extended attributes of the mount, so they work wherever
// it is bound, need no open file, and carry the kernel's word on the caller.
// The kernel checks no permission on "system." names, which leaves the check
// to the daemon; on a "user." name it demands read permission.
package control

import (
	"strconv"
	"strings"
)

// Attributes to get. A name that ends in a dot is followed by a decimal
// cursor, and the reply is a Page.
const (
	AttrVersion  = "system.shmgc.version"   // the worker's version; proves that the mount serves
	AttrStatus   = "system.shmgc.status"    // a Status; a watcher takes a Where as the Value
	AttrEvents   = "system.shmgc.events."   // Events after the cursor
	AttrSummary  = "system.shmgc.summary."  // a Group per row of the dry run's summary
	AttrSegments = "system.shmgc.segments." // an Entry per segment
	AttrList     = "user.shmgc.list."       // an Entry per name in this directory
	AttrShim     = "system.shmgc.sysv."     // followed by a message of the shim
)

// Attributes to set.
const (
	AttrPin        = "system.shmgc.pin"         // "1" or "0", on the file itself
	AttrPinSegment = "system.shmgc.pin-segment" // "1 ID" or "0 ID"
	AttrOptions    = "system.shmgc.options"     // option text to apply
	AttrSweep      = "system.shmgc.sweep"       // a SweepRequest, on a directory
)

// MaxReply is the kernel's limit on the size of an attribute.
const MaxReply = 64 << 10

// FSType is the type of a mount in the mount table.
const FSType = "fuse.shmgc"

// Cursor returns the cursor in attr, if attr asks for the listing prefix.
func Cursor(attr, prefix string) (uint64, bool) {
	text, ok := strings.CutPrefix(attr, prefix)
	cursor, err := strconv.ParseUint(text, 10, 64)
	return cursor, ok && err == nil
}

// ParsePinSegment reads the value of AttrPinSegment.
func ParsePinSegment(value string) (id int, on, ok bool) {
	flag, text, _ := strings.Cut(value, " ")
	n, err := strconv.ParseUint(text, 10, 31)
	return int(n), flag == "1", err == nil && (flag == "0" || flag == "1")
}
