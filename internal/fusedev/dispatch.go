package fusedev

import (
	"golang.org/x/sys/unix"
)

const (
	opLookup      = 1
	opForget      = 2
	opGetattr     = 3
	opSetattr     = 4
	opUnlink      = 10
	opOpen        = 14
	opRelease     = 18
	opGetxattr    = 22
	opCreate      = 35
	opInterrupt   = 36
	opBatchForget = 42
)

// dispatch runs the handler and returns the length of the reply, 0 for none.
func (c *Conn) dispatch(t *turn, request []byte) int {
	h, reply := header(request), t.slot.reply
	if h.Opcode == opInterrupt {
		// No request waits for another program, so none needs interrupting.
		// ENOSYS makes the kernel stop asking.
		putHeader(reply, outHeaderSize, -int32(unix.ENOSYS), h.Unique)
		return outHeaderSize
	}
	t.in[0], t.out[0] = request, reply
	n, status := c.server.HandleRequest(t.in[:], t.out[:])
	if !status.Ok() {
		putHeader(reply, outHeaderSize, -int32(status), h.Unique)
		return outHeaderSize
	}
	return n
}
