package sysv

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/sys/unix"
)

// These are what released shims send, and must be understood for good.
var version1 = map[string]message{
	"1.g.ffffffff.1000.780": {op: msgIntend, key: 0xffffffff, size: 4096, flags: 0o3600},
	"1.r.8001":              {op: msgResult, id: 32769},
	"1.a.0":                 {op: msgAttach},
	"1.f":                   {op: msgFailed},
}

func TestDecode(t *testing.T) {
	for text, want := range version1 {
		if got, err := decode(text); err != nil || got != want {
			t.Errorf("%s: got %+v (%v)", text, got, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for text := range version1 {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m, err := decode(text)
		if err != nil {
			if _, isErrno := errors.AsType[unix.Errno](err); !isErrno || m != (message{}) {
				t.Errorf("got %+v with %v", m, err)
			}
			return
		}
		canonical := map[byte]string{
			msgIntend: fmt.Sprintf("1.g.%x.%x.%x", m.key, m.size, m.flags), msgFailed: "1.f",
			msgResult: fmt.Sprintf("1.r.%x", m.id), msgAttach: fmt.Sprintf("1.a.%x", m.id),
		}[m.op]
		if again, err := decode(canonical); err != nil || again != m || m.id < 0 {
			t.Errorf("%q gave %+v, and %q gave %+v (%v)", text, m, canonical, again, err)
		}
	})
}
