package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/mountopts"
)

// Errors that Ping and every other call may wrap.
var (
	ErrNotMount  = errors.New("not on a shmgc mount, and not watched; name a directory that is, or mount one with: shmgc mount DIR")
	ErrNoWatcher = errors.New("shmgc watch --all is not running")
	ErrDead      = errors.New("the daemon of this mount is gone; replace the mount with: shmgc mount DIR")
)

func explain(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case name == Everywhere && isUnsupported(err):
		return ErrNoWatcher
	case name == Everywhere:
		return err
	case isUnsupported(err):
		err = ErrNotMount
	case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED):
		err = ErrDead
	}
	return fmt.Errorf("%s: %w", text.Escape(name), err)
}

// Ping checks that name is on a shmgc mount that serves, or is watched.
func Ping(name string) error {
	_, err := getAttr(name, AttrVersion)
	return explain(name, err)
}

func get(dir, attr string, reply any) error {
	value, err := getAttr(dir, attr)
	if err == nil {
		err = json.Unmarshal(value, reply)
	}
	return explain(dir, err)
}

// pages reads a listing from cursor to its end, and returns the last cursor.
func pages[T any](dir, attr string, cursor uint64) (items []T, next uint64, err error) {
	for {
		var page Page[T]
		if err := get(dir, attr+strconv.FormatUint(cursor, 10), &page); err != nil {
			return items, cursor, err
		}
		items, cursor = append(items, page.Items...), page.Next
		if page.Done {
			return items, cursor, nil
		}
	}
}

// GetStatus describes the mount that dir is on.
func GetStatus(dir string) (Status, error) {
	var s Status
	err := get(dir, AttrStatus, &s)
	return s, err
}

// Events returns the caller's events after cursor, 0 at first, and the cursor
// for the next call. It does not wait.
func Events(dir string, cursor uint64) ([]Event, uint64, error) {
	return pages[Event](dir, AttrEvents, cursor)
}

// List returns everything below dir that the caller may list, named relative
// to dir, and the tracked segments.
func List(dir string) ([]Entry, error) {
	if err := Ping(dir); err != nil {
		return nil, err
	}
	var all []Entry
	err := get(dir, AttrListAll, &all)
	if errors.Is(err, ErrNotMount) { // it is no watcher
		all, err = walk(dir)
	}
	if err != nil {
		return nil, err
	}
	segments, err := Segments(dir)
	return append(all, segments...), err
}

// walk lists a mount, one directory at a time.
func walk(dir string) ([]Entry, error) {
	all := []Entry{}
	for todo := []string{""}; len(todo) > 0; todo = todo[1:] {
		entries, _, err := pages[Entry](dir+"/"+todo[0], AttrList, 0)
		// A subdirectory may be closed to the caller, or gone by now.
		if err != nil && (todo[0] == "" || errors.Is(err, ErrDead)) {
			return nil, err
		}
		for _, e := range entries {
			e.Name = NameOf(path.Join(todo[0], e.Exact()))
			if e.Type == "directory" {
				todo = append(todo, e.Exact())
			}
			all = append(all, e)
		}
	}
	return all, nil
}

// Segments returns the tracked segments that the caller may see.
func Segments(dir string) ([]Entry, error) {
	segments, _, err := pages[Entry](dir, AttrSegments, 0)
	return segments, err
}

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// Pin exempts a file, or all below a directory, from collection, or ends that.
func Pin(name string, on bool) error {
	if err := Ping(name); err != nil {
		return err
	}
	err := setAttr(name, AttrPin, flag(on))
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: only root and its owner may pin or unpin a file", err)
	}
	return explain(name, err)
}

// PinSegment is Pin for a segment in the caller's IPC namespace.
func PinSegment(dir string, id int, on bool) error {
	if err := Ping(dir); err != nil {
		return err
	}
	err := setAttr(dir, AttrPinSegment, fmt.Sprintf("%s %d", flag(on), id))
	switch {
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("%w: only root and its owner may pin or unpin a segment", err)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EIDRM):
		err = errors.New("no such segment; ipcs -m lists the ids")
	case errors.Is(err, unix.ENOPROTOOPT):
		err = errors.New("this mount has sysv=off and removes no segment")
	}
	return explain(fmt.Sprintf("sysv:%d", id), err)
}

// Reconfigure applies option texts to the live mount that dir is on.
func Reconfigure(dir string, texts ...string) error {
	status, err := GetStatus(dir)
	if err != nil {
		return err
	}
	// The daemon checks again, but can answer only with an errno.
	current, err := mountopts.ParseSaved(status.Options)
	if err != nil {
		return explain(dir, err)
	}
	if _, err = current.Change(texts...); err != nil {
		return explain(dir, err)
	}
	var value []byte
	for _, t := range texts {
		value = append(append(value, t...), ',')
	}
	err = setAttr(dir, AttrOptions, string(value))
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: only root may change the options, with CAP_SYS_ADMIN and from the daemon's namespaces", err)
	} else if errors.Is(err, unix.ERANGE) {
		err = fmt.Errorf("the tmpfs refuses that size= or nr_inodes=: it must be no less than is in use (%s now), "+
			"and cannot be set on a tmpfs that has no limit", text.Size(status.Size-status.Free))
	}
	return explain(dir, err)
}
