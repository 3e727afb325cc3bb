// Package fanotify hears of what happens on a tmpfs. It asks for notifications
// only, so no program ever waits for the listener, and for nothing that Linux
// 5.14 lacks.
//
// An event comes after the fact. The kernel merges one process's events on one
// file while they are queued, so their order means little: the tmpfs is the truth.
package fanotify

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Group is a queue of events, as a descriptor that never blocks.
type Group int

const groupFlags = unix.FAN_CLASS_NOTIF | unix.FAN_REPORT_DFID_NAME | unix.FAN_REPORT_FID | unix.FAN_NONBLOCK | unix.FAN_CLOEXEC

// NewGroup returns an empty group. It takes CAP_SYS_ADMIN in the first user namespace.
func NewGroup() (Group, error) {
	fd, err := unix.FanotifyInit(groupFlags|unix.FAN_UNLIMITED_MARKS, unix.O_RDONLY)
	return Group(fd), err
}

// NewUnprivilegedGroup is NewGroup for anybody. Its events name no process but the
// reader, unless that is root. Only WatchDirectory and WatchClose work on it.
func NewUnprivilegedGroup() (Group, error) {
	fd, err := unix.FanotifyInit(groupFlags, unix.O_RDONLY)
	return Group(fd), err
}

// What an event may say.
const (
	Named    = unix.FAN_CREATE | unix.FAN_MOVED_TO
	Unnamed  = unix.FAN_DELETE | unix.FAN_MOVED_FROM
	Renamed  = unix.FAN_MOVED_FROM | unix.FAN_MOVED_TO
	Created  = unix.FAN_CREATE
	Deleted  = unix.FAN_DELETE
	Opened   = unix.FAN_OPEN
	Modified = unix.FAN_MODIFY // by a write, or a change of size
	Closed   = unix.FAN_CLOSE  // for the last time, mappings included
	OnDir    = unix.FAN_ONDIR
	Overflow = unix.FAN_Q_OVERFLOW // events were lost
)

const watched = Named | Unnamed | Opened | Modified | OnDir

// Watch has the group hear of all but Closed on the tmpfs that dir is on. That
// keeps nothing alive, and ends without an event when the tmpfs does.
func (g Group) Watch(dir int) error {
	return unix.FanotifyMark(int(g), unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, watched, dir, "")
}

// Unwatch undoes Watch.
func (g Group) Unwatch(dir int) error {
	return unix.FanotifyMark(int(g), unix.FAN_MARK_REMOVE|unix.FAN_MARK_FILESYSTEM, watched, dir, "")
}

// WatchDirectory is Watch for the names in one open directory.
func (g Group) WatchDirectory(dir int) error {
	return unix.FanotifyMark(int(g), unix.FAN_MARK_ADD, watched|unix.FAN_EVENT_ON_CHILD, dir, "")
}

// WatchOpens is Watch for nothing but Opened.
func (g Group) WatchOpens(dir int) error {
	return unix.FanotifyMark(int(g), unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, Opened, dir, "")
}

// WatchClose has the group hear when the open file fd is Closed by anybody.
func (g Group) WatchClose(fd int) error {
	return unix.FanotifyMark(int(g), unix.FAN_MARK_ADD, Closed, fd, "")
}

// Read fills the start of buf with events, and returns how many bytes they take.
func (g Group) Read(buf []byte) int {
	for {
		size, err := unix.Read(int(g), buf)
		if !errors.Is(err, unix.EINTR) {
			return max(size, 0)
		}
	}
}

// atSnapshot is where an event would have a descriptor, which these groups do not ask for.
const atSnapshot = 16

// ReadSnapshot is Read, and gives a Snapshot number to the events that were queued when it began.
func (g Group) ReadSnapshot(buf []byte, number int32) int {
	queued, _ := unix.IoctlGetInt(int(g), unix.TIOCINQ)
	size := g.Read(buf)
	// Newer kernels count the bytes of the events, and older ones only those of their headers.
	// Where both fit, the first gives fewer.
	count := queued / unix.FAN_EVENT_METADATA_LEN
	for i, at := 0, 0; at < size && at < queued; i++ {
		if at += int(binary.NativeEndian.Uint32(buf[at:])); at == queued {
			count = i + 1
		}
	}
	for at := 0; at < size && count > 0; count-- {
		binary.NativeEndian.PutUint32(buf[at+atSnapshot:], uint32(number))
		at += int(binary.NativeEndian.Uint32(buf[at:]))
	}
	return size
}

// QueueLength returns how many events a group holds before it overflows.
var QueueLength = sync.OnceValue(func() int {
	text, _ := os.ReadFile("/proc/sys/fs/fanotify/max_queued_events")
	length, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return max(length, 16384)
})

// Handle is how tmpfs names an inode. Its zero value is none.
type Handle struct {
	Generation uint32
	Inode      uint64
}

// Event is something that a process did.
type Event struct {
	Mask uint64
	PID  int // 0 if it is outside this pid namespace
	// Snapshot, if positive, is the same for events that were in the queue together.
	// No two of those are of one process, one file and one name.
	Snapshot   int32
	Filesystem uint64
	File       Handle // of what was Opened, Modified or Closed
	Dir        Handle
	Name       []byte // in Dir; a part of the buffer
}

// Events yields the events at the start of buf, which end with it or with a zero length.
func Events(buf []byte) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		const headerSize = int(unsafe.Sizeof(unix.FanotifyEventMetadata{}))
		for len(buf) >= headerSize {
			size := int(binary.NativeEndian.Uint32(buf))
			if size < headerSize || size > len(buf) {
				return
			}
			e := Event{Mask: binary.NativeEndian.Uint64(buf[8:]), PID: int(int32(binary.NativeEndian.Uint32(buf[20:])))}
			e.Snapshot = int32(binary.NativeEndian.Uint32(buf[atSnapshot:]))
			e.readInfo(buf[headerSize:size])
			if !yield(e) {
				return
			}
			buf = buf[size:]
		}
	}
}

// readInfo reads records of a type, a length, the filesystem's id, a struct
// file_handle with tmpfs's three words, and for some types a name.
func (e *Event) readInfo(info []byte) {
	const atFilesystem, atGeneration, atLow, atHigh, atName = 4, 20, 24, 28, 32
	word := binary.NativeEndian.Uint32
	for len(info) >= atName {
		size := int(binary.NativeEndian.Uint16(info[2:]))
		if size < atName || size > len(info) {
			return
		}
		e.Filesystem = uint64(word(info[atFilesystem:]))<<32 | uint64(word(info[atFilesystem+4:]))
		handle := Handle{word(info[atGeneration:]), uint64(word(info[atHigh:]))<<32 | uint64(word(info[atLow:]))}
		if info[0] == unix.FAN_EVENT_INFO_TYPE_FID {
			e.File = handle
		} else {
			e.Dir = handle
			e.Name, _, _ = bytes.Cut(info[atName:size], []byte{0})
		}
		info = info[size:]
	}
}
