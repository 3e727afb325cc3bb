package control

import (
	"encoding/json"
	"net"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// dyingWatcher hangs up on so many requests, and answers the next with errno.
func dyingWatcher(t *testing.T, deaths int, errno unix.Errno) (socket string) {
	socket = filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for ; deaths >= 0; deaths-- {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if json.NewDecoder(conn).Decode(new(Request)) == nil && deaths == 0 {
				_ = json.NewEncoder(conn).Encode(Reply{Errno: errno})
			}
			conn.Close()
		}
	}()
	return socket
}

func TestRepeatedUnpinOfWhatIsGoneSucceeds(t *testing.T) {
	for _, c := range []struct {
		attr, value  string
		deaths       int
		answer, want unix.Errno
	}{
		{AttrPin, "0", 1, unix.ESTALE, 0},
		{AttrPin, "0", 0, unix.ESTALE, unix.ESTALE},
		{AttrPin, "0", 1, unix.EPERM, unix.EPERM},
		{AttrPin, "1", 1, unix.ESTALE, unix.ESTALE},
		{AttrPinNamedSegment, `{"unpin":true}`, 1, unix.EIDRM, 0},
		{AttrPinNamedSegment, `{"unpin":true}`, 2, unix.EINVAL, 0},
		{AttrPinNamedSegment, `{"unpin":true}`, 0, unix.EIDRM, unix.EIDRM},
		{AttrPinNamedSegment, `{"unpin":false}`, 1, unix.EIDRM, unix.EIDRM},
	} {
		reply, err := exchange(dyingWatcher(t, c.deaths, c.answer), Request{Attr: c.attr, Set: true, Value: c.value})
		if err != nil || reply.Errno != c.want {
			t.Errorf("%+v: got %v, %v", c, reply.Errno, err)
		}
	}
}
