package shim

import (
	"bytes"
	"testing"
)

func FuzzQuestion(f *testing.F) {
	f.Add([]byte("\x01u\x04\x00\x00\x00\x00\x00abcdefgh\x00\x00\x00\x00\x00\x00\x00\x00name"))
	f.Add([]byte(`{"Attr":"system.shmgc.version"}`))
	f.Fuzz(func(t *testing.T, sent []byte) {
		const headerSize = 24
		q, err := ReadQuestion(bytes.NewReader(sent))
		if err == nil && (sent[0] != Version || len(q.Text) > maxText || !bytes.HasPrefix(sent[headerSize:], []byte(q.Text))) {
			t.Errorf("%q was read as %+v", sent, q)
		}
	})
}

func FuzzRing(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0xff}, 256), []byte("name"))
	f.Add(bytes.Repeat([]byte{2, 0, 0, 0}, 64), []byte("sem.abcdef"))
	f.Fuzz(func(t *testing.T, written, name []byte) {
		ring, err := NewRing(1, false)
		if err != nil {
			t.Fatal(err)
		}
		defer ring.Close()
		copy(ring.memory, written)
		ring.layout().changes.Store(1)
		ring.Read(func(slot int, r Report) {
			r.MayOpen(name)
			if slot >= slots || r.State < Begun || r.State > Failed {
				t.Errorf("slot %d has %+v", slot, r)
			}
		})
		ring.layout().changes.Store(2)
		ring.Read(func(slot int, r Report) {
			if r.State != Begun {
				t.Errorf("slot %d came again: %+v", slot, r)
			}
		})
	})
}
