package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
)

// Version is the format of the records from FirstVersioned on. A change to any
// of them, or to their meaning, needs a new Version and a reader for the old.
const Version = 1

// Kind says what a record means. Its fields are listed in order; all are
// unsigned varints except strings, which are a length and bytes.
type Kind uint8

// These kinds never change, and are read whatever the version. They hold what
// the kernel has been promised and what the operator has asked for.
const (
	Format   Kind = 1 // version; always first
	Options  Kind = 2 // text string
	Backing  Kind = 3 // node, backing id or 0
	Opened   Kind = 4 // node, file handle
	Released Kind = 5 // file handle
	Issued   Kind = 6 // the last backing id that the kernel gave
)

// These kinds belong to a Version. An item is two fields, source and key.
const (
	FirstVersioned Kind = 16

	Node     Kind = 16 // node, file type, unlinked
	NodeGone Kind = 17 // node
	Link     Kind = 18 // node, directory, name string
	Unlink   Kind = 19 // directory, name string
	Exchange Kind = 20 // request

	Process  Kind = 32 // holder, pid, uid, comm string, cgroup string, wait status + 1
	Item     Kind = 33 // item, flags, maker, last holder
	ItemGone Kind = 34 // item
	Hold     Kind = 35 // item, holder
	Died     Kind = 36 // holder, wait status + 1
	Removed  Kind = 37 // name hash, time, owner, size, maker, last holder
	Revived  Kind = 38 // name hash
	Event    Kind = 39 // see collector.event
	Totals   Kind = 40 // JSON string
	Warning  Kind = 41 // text string

	Segment     Kind = 48 // see sysv.segment.save
	SegmentGone Kind = 49 // serial
)

// A record is framed by its length and its CRC-32C, 4 bytes each, little endian.
const frameSize = 8

// The table takes a while to make, and most commands never need it.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// Record is a record being read. A read past its end returns zero and marks it bad.
type Record struct {
	Kind Kind
	rest []byte
	bad  bool
}

// Uint reads a number.
func (r *Record) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.bad = true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Text reads a string.
func (r *Record) Text() string {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.bad = true
		return ""
	}
	s := string(r.rest[:n])
	r.rest = r.rest[n:]
	return s
}

// ErrInconsistent is for a record that refers to something never recorded.
var ErrInconsistent = errors.New("it refers to something unknown")

// Replay calls apply for each record in log. With frozenOnly it passes over
// the versioned kinds, and so reads a log of any version.
func Replay(log []byte, frozenOnly bool, apply func(*Record) error) error {
	var r Record
	for offset := 0; offset < len(log); {
		rest := log[offset:]
		if len(rest) <= frameSize {
			return fmt.Errorf("the record at byte %d is cut short", offset)
		}
		size, sum := uint64(binary.LittleEndian.Uint32(rest)), binary.LittleEndian.Uint32(rest[4:])
		rest = rest[frameSize:]
		if size == 0 || size > uint64(len(rest)) || crc32.Checksum(rest[:size], castagnoli()) != sum {
			return fmt.Errorf("the record at byte %d is damaged", offset)
		}
		r = Record{Kind: Kind(rest[0]), rest: rest[1:size]}
		var err error
		switch {
		case (offset == 0) != (r.Kind == Format):
			err = errors.New("the format must be stated first and once")
		case r.Kind == Format:
			if v := r.Uint(); v != Version && !frozenOnly {
				return fmt.Errorf("it has format %d and this build reads %d", v, Version)
			}
		case r.Kind < FirstVersioned || !frozenOnly:
			err = apply(&r)
		}
		if r.bad {
			err = errors.New("a field is missing")
		}
		if err != nil {
			return fmt.Errorf("the record of kind %d at byte %d: %w", r.Kind, offset, err)
		}
		offset += frameSize + int(size)
	}
	return nil
}

// Begin starts a record, which Uint and Text fill and End finishes.
func (j *Journal) Begin(k Kind) *Journal {
	j.record = append(j.record[:0], 0, 0, 0, 0, 0, 0, 0, 0, byte(k))
	return j
}

// Uint adds numbers to the record.
func (j *Journal) Uint(values ...uint64) *Journal {
	for _, v := range values {
		j.record = binary.AppendUvarint(j.record, v)
	}
	return j
}

// Text adds a string to the record.
func (j *Journal) Text(s string) *Journal {
	j.record = append(binary.AppendUvarint(j.record, uint64(len(s))), s...)
	return j
}

// End appends the record. It counts from the next Commit.
func (j *Journal) End() {
	if j.muted {
		return
	}
	body := j.record[frameSize:]
	binary.LittleEndian.PutUint32(j.record, uint32(len(body)))
	binary.LittleEndian.PutUint32(j.record[4:], crc32.Checksum(body, castagnoli()))
	j.append(j.record)
}

// Put appends a record of numbers.
func (j *Journal) Put(k Kind, values ...uint64) {
	if !j.muted {
		j.Begin(k).Uint(values...).End()
	}
}

// Bit encodes a bool.
func Bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}
