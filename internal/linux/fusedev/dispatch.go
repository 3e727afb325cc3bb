package fusedev

import (
	"bytes"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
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
//
// go-fuse allocates a request and a channel each time. So the requests in the
// life of a segment are decoded here, in place, and it gets the rest.
func (c *Conn) dispatch(r *Request, with handlers) int {
	fs, request := with.fs, r.slot.request()
	h, reply := header(request), r.slot.reply
	body, size, status := reply[outHeaderSize:], 0, fuse.OK
	switch h.Opcode {
	case opLookup:
		status = fs.Lookup(nil, h, nameAfter(c, request, h), blank[fuse.EntryOut](body, &size))
	case opCreate:
		in := view[fuse.CreateIn](request)
		status = fs.Create(nil, in, nameAfter(c, request, in), blank[fuse.CreateOut](body, &size))
	case opOpen:
		status = fs.Open(nil, view[fuse.OpenIn](request), blank[fuse.OpenOut](body, &size))
	case opGetattr:
		status = fs.GetAttr(nil, view[fuse.GetAttrIn](request), blank[fuse.AttrOut](body, &size))
	case opSetattr:
		status = fs.SetAttr(nil, view[fuse.SetAttrIn](request), blank[fuse.AttrOut](body, &size))
	case opGetxattr:
		size, status = c.getXAttr(fs, request, body)
	case opUnlink:
		status = fs.Unlink(nil, h, nameAfter(c, request, h))
	case opRelease:
		fs.Release(nil, view[fuse.ReleaseIn](request))
	case opForget:
		fs.Forget(h.NodeId, view[fuse.ForgetIn](request).Nlookup)
		return 0
	case opInterrupt:
		// No request waits for another program, so none needs interrupting.
		// ENOSYS makes the kernel stop asking.
		status = fuse.ENOSYS
	default:
		r.in[0], r.out[0] = request, reply
		size, status = with.server.HandleRequest(r.in[:], r.out[:])
		if status.Ok() {
			return size
		}
	}
	if !status.Ok() {
		size = 0
	}
	putHeader(reply, outHeaderSize+size, -int32(status), h.Unique)
	return outHeaderSize + size
}

// getXAttr answers with the value, or if the caller has no buffer with its size.
func (c *Conn) getXAttr(fs fuse.RawFileSystem, request, body []byte) (size int, status fuse.Status) {
	in := view[fuse.GetXAttrIn](request)
	n, status := fs.GetXAttr(nil, &in.InHeader, nameAfter(c, request, in), body[:min(int(in.Size), len(body))])
	if in.Size > 0 || status != fuse.OK && status != fuse.ERANGE {
		return int(n), status
	}
	blank[fuse.GetXAttrOut](body, &size).Size = n
	return size, fuse.OK
}

// view returns the start of a slot's request or reply as a T. A slot is larger than any T.
func view[T any](b []byte) *T { return (*T)(unsafe.Pointer(&b[0])) }

// blank returns body as a zeroed T, and sets size to match.
func blank[T any](body []byte, size *int) *T {
	out := view[T](body)
	*size = int(unsafe.Sizeof(*out))
	clear(body[:*size])
	return out
}

// nameAfter returns the name that follows in. Successive requests repeat their
// names, so the last two are remembered rather than copied again.
func nameAfter[T any](c *Conn, request []byte, in *T) string {
	name, _, _ := bytes.Cut(request[unsafe.Sizeof(*in):], []byte{0})
	switch {
	case c.names[0] == string(name):
	case c.names[1] == string(name):
		c.names[0], c.names[1] = c.names[1], c.names[0]
	default:
		c.names[0], c.names[1] = string(name), c.names[0]
	}
	return c.names[0]
}
