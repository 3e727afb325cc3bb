package control

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func FuzzRequests(f *testing.F) {
	f.Add("1 32769")
	f.Add(AttrEvents + "12")
	f.Fuzz(func(t *testing.T, text string) {
		if id, on, ok := ParsePinSegment(text); ok {
			if again, stillOn, _ := ParsePinSegment(fmt.Sprint(flag(on), " ", id)); id < 0 || again != id || stillOn != on {
				t.Errorf("got %d %v", id, on)
			}
		}
		if cursor, ok := Cursor(text, AttrEvents); ok && !strings.HasSuffix(text, fmt.Sprint(cursor)) {
			t.Errorf("got cursor %d", cursor)
		}
	})
}

func FuzzPage(f *testing.F) {
	f.Add("a\xff\"\n")
	f.Fuzz(func(t *testing.T, name string) {
		var w PageWriter
		added := uint64(0)
		for w.Add(Entry{Name: NameOf(name)}, added+1) {
			added++
		}
		var page Page[Entry]
		if err := json.Unmarshal(w.Bytes(), &page); err != nil || len(w.Bytes()) > MaxReply || page.Next != added {
			t.Fatalf("%d bytes, next %d of %d (%v)", len(w.Bytes()), page.Next, added, err)
		}
		if added > 0 && page.Items[0].Exact() != name {
			t.Errorf("%q came back as %q", name, page.Items[0].Exact())
		}
	})
}
