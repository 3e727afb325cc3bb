package packet

import (
	"strings"
	"testing"
)

// Any user can put any bytes into /proc/net/unix, by naming a socket.
func FuzzSocketNames(f *testing.F) {
	f.Add([]byte("0: 2 0 10000 0005 01 99 @shmgc/1/0/ab/cd\n0: 2 0 0 0005 03 98 @other\n"))
	f.Fuzz(func(t *testing.T, table []byte) {
		const prefix = "@shmgc/1/0/ab/"
		names := socketNames(append(table, "\n0: 2 "+prefix+"real\n"...), prefix)
		if !strings.Contains(strings.Join(names, "\n")+"\n", prefix+"real\n") {
			t.Errorf("the real socket is not in %q", names)
		}
		for _, name := range names {
			if !strings.HasPrefix(name, prefix) {
				t.Errorf("got %q", name)
			}
		}
	})
}
