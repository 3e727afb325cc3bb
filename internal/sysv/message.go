package sysv

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The shim's messages. Each is the name of an attribute to get, after
// control.AttrShim: a version, a letter and lower-case hex numbers, joined by
// dots. The reply is empty, or an errno. Version 1 is supported for good.
//
// No errno changes anything: EINVAL for a malformed message, EMSGSIZE above
// maxMessage, EPROTONOSUPPORT for another version, EIDRM for an id that does not
// exist, EACCES for a segment that shuts the caller out, and ENOPROTOOPT under
// sysv=off. The daemon holds no reference to the caller's IPC namespace.
const (
	msgIntend = 'g' // 1.g.KEY.SIZE.FLAGS: about to call shmget
	msgResult = 'r' // 1.r.ID: that shmget returned ID
	msgFailed = 'f' // 1.f: it failed
	msgAttach = 'a' // 1.a.ID: about to call shmat

	maxMessage = 64
)

type message struct {
	op         byte
	id         int
	key, flags uint32
	size       uint64
}

func decode(text string) (m message, err error) {
	if len(text) > maxMessage {
		return m, unix.EMSGSIZE
	}
	fields := strings.Split(text, ".")
	if _, err := strconv.ParseUint(fields[0], 10, 32); err == nil && fields[0] != "1" {
		return m, unix.EPROTONOSUPPORT
	}
	if len(fields) < 2 || fields[0] != "1" || len(fields[1]) != 1 {
		return m, unix.EINVAL
	}
	m.op, fields = fields[1][0], fields[2:]
	next := func(bits int) uint64 {
		if len(fields) == 0 {
			err = unix.EINVAL
			return 0
		}
		n, e := strconv.ParseUint(fields[0], 16, bits)
		fields = fields[1:]
		if e != nil {
			err = unix.EINVAL
		}
		return n
	}
	switch m.op {
	case msgIntend:
		m.key, m.size, m.flags = uint32(next(32)), next(64), uint32(next(32))
	case msgResult, msgAttach:
		m.id = int(next(31))
	case msgFailed:
	default:
		err = unix.EINVAL
	}
	if err != nil || len(fields) > 0 {
		return message{}, unix.EINVAL
	}
	return m, nil
}
