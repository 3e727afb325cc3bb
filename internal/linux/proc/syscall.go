package proc

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Op is what a system call wants of the name that it looks up. The kernel does
// not say so in a LOOKUP, and answers ENOENT or EEXIST itself afterwards.
type Op uint8

// The operations that matter to shmgc.
const (
	OpOther          Op = iota
	OpUnlink            // remove a name that is not a directory
	OpOpen              // open with Call.Flags
	OpLink              // make a new hard link, as sem_open does
	OpChown             // change the owner; its path is not known
	OpStatfs            // ask about the filesystem of its path
	OpStatDescriptor    // ask about an open file
	OpBind              // bind a socket
	OpAccess            // ask whether its path exists, or with Call.Flags for a right to it
	OpMkdir             // make a directory
	OpEnter             // change the working or root directory, or bind or mount on a directory
	opStatAt            // that with AT_EMPTY_PATH, and else OpOther
	opOpenHow           // openat2, whose flags are in memory
)

// Call is the system call that a thread is blocked in.
type Call struct {
	Op    Op
	Flags uint64
	From  uint64 // the address of the instruction
	// Path is the name that it acts on, and Source the old name of a link.
	// WithPaths reads them.
	Path, Source string

	tid       int
	signature signature
	args      [6]uint64
}

// signature says which arguments of a system call are what, counted from 1. A 0
// is one that it does not have. Each path follows its directory, if there are any.
type signature struct {
	op                  Op
	path, source, flags int
}

var (
	sigUnlink   = signature{op: OpUnlink, path: 1}
	sigUnlinkat = signature{op: OpUnlink, path: 2, flags: 3}
	sigOpen     = signature{op: OpOpen, path: 1, flags: 2}
	sigOpenat   = signature{op: OpOpen, path: 2, flags: 3}
	sigOpenat2  = signature{op: opOpenHow, path: 2, flags: 3}
	sigLink     = signature{op: OpLink, source: 1, path: 2}
	sigLinkat   = signature{op: OpLink, source: 2, path: 4, flags: 5}
	sigChown    = signature{op: OpChown}
	sigStatfs   = signature{op: OpStatfs, path: 1}
	sigBind     = signature{op: OpBind}
	sigMkdir    = signature{op: OpMkdir, path: 1}
	sigMkdirat  = signature{op: OpMkdir, path: 2}
	sigAccess   = signature{op: OpAccess, path: 1, flags: 2}
	sigAccessat = signature{op: OpAccess, path: 2, flags: 3}
	sigEnter    = signature{op: OpEnter}
	sigFstat    = signature{op: OpStatDescriptor}
	sigFstatat  = signature{op: opStatAt, flags: 4}
	sigStatx    = signature{op: opStatAt, flags: 3}
)

// ErrRunning says that the thread has sent its request but does not sleep yet.
var ErrRunning = errors.New("the thread is still running")

// Calls reads the calls of threads, and keeps the files of a few of them open.
// It is not safe for concurrent use.
type Calls struct {
	recent [32]struct{ tid, fd int }
	buf    [256]byte
}

// Peek returns the call that a thread is blocked in, or ErrRunning.
func (c *Calls) Peek(tid int) (Call, error) {
	slot := &c.recent[tid%len(c.recent)]
	for fresh := false; ; fresh = true {
		if slot.tid == tid && tid != 0 {
			// The file belongs to the thread, not to its number: it fails if
			// the number has passed to another.
			n, err := unix.Pread(slot.fd, c.buf[:], 0)
			if err == nil {
				return parseCall(tid, c.buf[:n])
			} else if fresh {
				return Call{}, err
			}
		}
		fd, err := unix.Open(Path(tid, "syscall"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return Call{}, err
		}
		if slot.tid != 0 {
			unix.Close(slot.fd)
		}
		slot.tid, slot.fd = tid, fd
	}
}

// AwaitCall is Peek for a thread that may first have to get a processor.
func AwaitCall(tid int) (Call, error) {
	var buf [256]byte
	deadline := time.Now().Add(3 * time.Second)
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 2*time.Millisecond) {
		text, err := read(Path(tid, "syscall"), buf[:])
		if err != nil {
			return Call{}, err
		}
		call, err := parseCall(tid, text)
		if !errors.Is(err, ErrRunning) || time.Now().After(deadline) {
			return call, err
		}
		ts := unix.NsecToTimespec(int64(pause))
		_ = unix.Nanosleep(&ts, nil) // time.Sleep would round up to a millisecond
	}
}

// parseCall reads "NR ARG0 ... ARG5 SP PC".
func parseCall(tid int, text []byte) (Call, error) {
	if bytes.HasPrefix(text, []byte("running")) {
		return Call{}, ErrRunning
	}
	var fields [9]uint64
	n := 0
	for field := range bytes.FieldsSeq(text) {
		base := 10
		if hex, ok := bytes.CutPrefix(field, []byte("0x")); ok {
			field, base = hex, 16
		}
		v, err := strconv.ParseUint(string(field), base, 64)
		if err != nil || n == len(fields) {
			return Call{}, errMalformed // "-1", outside any call, ends here too
		}
		fields[n] = v
		n++
	}
	if n != len(fields) {
		return Call{}, errMalformed
	}
	// Nothing says whether the numbers are those of a 32-bit program, but its
	// stack and code lie below 4 GiB. A number that both tables have is taken as
	// the 32-bit call there.
	sig := nativeCalls[fields[0]]
	if compat, ok := compatCalls[fields[0]]; ok && fields[7]>>32 == 0 && fields[8]>>32 == 0 {
		sig = compat
	}
	call := Call{Op: sig.op, From: fields[8], tid: tid, signature: sig, args: [6]uint64(fields[1:7])}
	if sig.flags > 0 {
		call.Flags = call.args[sig.flags-1]
	}
	if call.Op == OpUnlink && call.Flags&unix.AT_REMOVEDIR != 0 {
		call.Op = OpOther
	}
	if call.Op == opStatAt {
		call.Op = OpOther
		if call.Flags&unix.AT_EMPTY_PATH != 0 {
			call.Op = OpStatDescriptor
		}
	}
	return call, nil
}
