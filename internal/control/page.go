package control

import (
	"encoding/json"
	"fmt"
)

// PageWriter builds a Page that fits in one reply.
type PageWriter struct {
	items []byte
	next  uint64
	done  bool
}

// Add appends an item, after which the listing resumes at next. It returns
// false, and adds nothing, if the page is full.
func (p *PageWriter) Add(item any, next uint64) bool {
	text, _ := json.Marshal(item) // this package's types always encode
	if len(p.items)+len(text) > MaxReply-128 {
		return false
	}
	if len(p.items) > 0 {
		p.items = append(p.items, ',')
	}
	p.items, p.next = append(p.items, text...), next
	return true
}

// Skip has the listing resume at next.
func (p *PageWriter) Skip(next uint64) { p.next = next }

// Finish marks the end of the listing.
func (p *PageWriter) Finish(next uint64) { p.next, p.done = next, true }

// Bytes returns the reply.
func (p *PageWriter) Bytes() []byte {
	return fmt.Appendf(nil, `{"items":[%s],"next":%d,"done":%t}`, p.items, p.next, p.done)
}
