// Package shim is the protocol between libshmgc.so and a watcher. It is supported for good.
//
// A process reports its opens through a Ring, and waits for nobody then. It asks a
// Question on the commands' socket to get that ring, and when a call has failed.
// Numbers are in the machine's own byte order. A process may send or write anything,
// so nothing here trusts it.
package shim

import (
	"encoding/binary"
	"errors"
	"io"
)

// Version is the first byte of a question. No command's request starts with it.
const Version = 1

// Topic says what a Question is about.
type Topic byte

// The topics. A path is one below the tmpfs.
const (
	Hello     Topic = 'h' // look at this process, read its ring, and send that
	Cover     Topic = 'c' // it has made a directory, in which it will make files
	Exclusive Topic = 'x' // an exclusive create of the path has failed: is the name free now?
	Hindered  Topic = 'd' // it may not write to the path, which it would create
	Semaphore Topic = 's' // it is about to open the semaphore at the path
	Space     Topic = 'z' // it lacks Number bytes, or an inode: is there more room now?
	Unlink    Topic = 'u' // the path is missing: is its unlink forgiven?
	SysV      Topic = 'v' // the text is a message of package sysv, from the thread Number
)

// Answer is the one byte that is sent back. A Yes to Hello comes with the ring's descriptor.
type Answer byte

// The answers.
const (
	No Answer = iota
	Yes
	NotWatched // ask nothing for a while
)

// Question is what a process sends on a connection of its own.
type Question struct {
	Topic      Topic
	Filesystem uint64 // its id from statfs
	Number     uint64
	Text       string
}

// header comes before the text.
type header struct {
	Version            byte
	Topic              Topic
	Length             uint16
	_                  uint32
	Filesystem, Number uint64
}

const maxText = 4096

// ReadQuestion reads one.
func ReadQuestion(from io.Reader) (Question, error) {
	var h header
	if err := binary.Read(from, binary.NativeEndian, &h); err != nil {
		return Question{}, err
	}
	if h.Version != Version || h.Length > maxText {
		return Question{}, errors.New("it is no question of the shim's")
	}
	text := make([]byte, h.Length)
	_, err := io.ReadFull(from, text)
	return Question{h.Topic, h.Filesystem, h.Number, string(text)}, err
}
