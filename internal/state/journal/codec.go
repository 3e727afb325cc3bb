package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
)

// A record is framed by its length and its CRC-32C, 4 bytes each, little endian.
// Then come its kind and its fields: numbers as unsigned varints, and strings
// as a length and bytes.
const frameSize = 8

// The table takes a while to make, and most commands never need it.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// codec writes fields to the end of bytes, or reads them from its start.
type codec struct {
	bytes   []byte
	version int
	reading bool
	short   bool // a read went past the end
}

type integer interface {
	~int | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

func number[T integer](c *codec, field *T) {
	if !c.reading {
		c.bytes = binary.AppendUvarint(c.bytes, uint64(*field))
		return
	}
	value, size := binary.Uvarint(c.bytes)
	if size <= 0 {
		c.short = true
		return
	}
	*field = T(value)
	c.bytes = c.bytes[size:]
}

func flag(c *codec, field *bool) {
	var bit uint64
	if *field {
		bit = 1
	}
	number(c, &bit)
	*field = bit != 0
}

func text(c *codec, field *string) {
	length := uint64(len(*field))
	number(c, &length)
	switch {
	case !c.reading:
		c.bytes = append(c.bytes, *field...)
	case length > uint64(len(c.bytes)):
		c.short = true
	default:
		*field = string(c.bytes[:length])
		c.bytes = c.bytes[length:]
	}
}

func numbers(c *codec, field *[]uint64) {
	count := uint64(len(*field))
	number(c, &count)
	if c.reading {
		c.short = c.short || count > uint64(len(c.bytes))
		*field = make([]uint64, min(count, uint64(len(c.bytes))))
	}
	for i := range *field {
		number(c, &(*field)[i])
	}
}

// Append appends a record. It counts from the next Commit.
func (j *Journal) Append(r Record) {
	if j.muted {
		return
	}
	c := &j.writer
	c.version = Version
	c.bytes = append(c.bytes[:0], make([]byte, frameSize)...)
	c.bytes = append(c.bytes, byte(r.kind()))
	r.fields(c)
	body := c.bytes[frameSize:]
	binary.LittleEndian.PutUint32(c.bytes, uint32(len(body)))
	binary.LittleEndian.PutUint32(c.bytes[4:], crc32.Checksum(body, castagnoli()))
	j.write(c.bytes)
}

// ErrInconsistent is for a record that refers to something never recorded.
var ErrInconsistent = errors.New("it refers to something unknown")

// Replay calls apply for each record in log, which apply must not retain. With
// frozenOnly it passes over the versioned kinds, and so reads a log of any version.
func Replay(log []byte, frozenOnly bool, apply func(Record) error) error {
	var byKind [256]Record
	for _, r := range blanks() {
		byKind[r.kind()] = r
	}
	c := &codec{reading: true}
	for offset := 0; offset < len(log); {
		body, err := unframe(log[offset:])
		if err != nil {
			return fmt.Errorf("the record at byte %d %w", offset, err)
		}
		k := kind(body[0])
		if k < firstVersioned || !frozenOnly || offset == 0 {
			c.bytes = body[1:]
			err = c.replay(byKind[k], offset == 0, frozenOnly, apply)
		}
		if err != nil {
			return fmt.Errorf("the record of kind %d at byte %d: %w", k, offset, err)
		}
		offset += frameSize + len(body)
	}
	return nil
}

// VersionOf returns the format of a log that Replay has accepted.
func VersionOf(log []byte) int {
	var stated format
	if body, err := unframe(log); err == nil {
		stated.fields(&codec{bytes: body[1:], reading: true})
	}
	return stated.Version
}

// unframe returns the kind and the fields of the first record in log.
func unframe(log []byte) (body []byte, err error) {
	if len(log) <= frameSize {
		return nil, errors.New("is cut short")
	}
	size := uint64(binary.LittleEndian.Uint32(log))
	sum := binary.LittleEndian.Uint32(log[4:])
	body = log[frameSize:]
	if size == 0 || size > uint64(len(body)) || crc32.Checksum(body[:size], castagnoli()) != sum {
		return nil, errors.New("is damaged")
	}
	return body[:size], nil
}

// replay reads the fields of one record into r, and applies it.
func (c *codec) replay(r Record, first, anyVersion bool, apply func(Record) error) error {
	if r == nil {
		return errors.New("its kind is unknown")
	}
	r.fields(c)
	stated, isFormat := r.(*format)
	switch {
	case c.short:
		return errors.New("a field is missing")
	case first != isFormat:
		return errors.New("the format must be stated first and once")
	case !isFormat:
		return apply(r)
	case (stated.Version < 1 || stated.Version > Version) && !anyVersion:
		return fmt.Errorf("it has format %d and this build reads 1 to %d", stated.Version, Version)
	}
	c.version = stated.Version
	return nil
}
