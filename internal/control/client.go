package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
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

// plainSandboxError is ErrNotMount for a job that has no use for a mount.
type plainSandboxError struct{}

func (plainSandboxError) Error() string {
	return "this job's sandbox is a plain tmpfs, which is freed when the job ends; " +
		"no daemon tracks its files, so look with ls -l and df"
}

func (plainSandboxError) Unwrap() error { return ErrNotMount }

// inPlainSandbox reports whether name is on the tmpfs that shmgc run has given
// this job in place of a mount.
func inPlainSandbox(name string) bool {
	var named, shm unix.Stat_t
	return os.Getenv("SHMGC_SANDBOX") == "plain" &&
		unix.Stat(name, &named) == nil && unix.Stat("/dev/shm", &shm) == nil && named.Dev == shm.Dev
}

func explain(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case name == Everywhere && isUnsupported(err):
		return ErrNoWatcher
	case name == Everywhere:
		return err
	case isUnsupported(err) && inPlainSandbox(name):
		err = plainSandboxError{}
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

// eachItem reads a listing from cursor to its end, and returns the last cursor.
func eachItem[T any](dir, attr string, cursor uint64, visit func(T)) (next uint64, err error) {
	for {
		var page Page[T]
		if err := get(dir, attr+strconv.FormatUint(cursor, 10), &page); err != nil {
			return cursor, err
		}
		for _, item := range page.Items {
			visit(item)
		}
		cursor = page.Next
		if page.Done {
			return cursor, nil
		}
	}
}

// pages is eachItem, and returns the items.
func pages[T any](dir, attr string, cursor uint64) (items []T, next uint64, err error) {
	next, err = eachItem(dir, attr, cursor, func(item T) { items = append(items, item) })
	return items, next, err
}

// GetStatus describes the mount or the watched tmpfs that dir is on.
func GetStatus(dir string) (Status, error) {
	var s Status
	err := get(dir, AttrStatus, &s)
	return s, err
}

// config returns Options, parsed.
func (s Status) config() (mountopts.Config, error) {
	return mountopts.ParseFor(s.Engine == EngineWatch, s.Options)
}

// Events returns the caller's events after cursor, 0 at first, and the cursor
// for the next call. It does not wait.
func Events(dir string, cursor uint64) ([]Event, uint64, error) {
	return pages[Event](dir, AttrEvents, cursor)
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
		err = errors.New("the daemon has sysv=off and removes no segment")
	}
	return explain(fmt.Sprintf("sysv:%d", id), err)
}

// CheckOwnOptions fails if dir, which has this status, shares its options with other directories.
func (s Status) CheckOwnOptions(dir string) error {
	if s.All && dir != Everywhere {
		return explain(dir, errors.New("it is one of many that shmgc watch --all has, and they share their options; "+
			"give --all in place of the directory to change them for the whole node"))
	}
	return nil
}

// Reconfigure applies option texts to the live mount that dir is on.
func Reconfigure(dir string, texts ...string) error {
	status, err := GetStatus(dir)
	if err != nil {
		return err
	}
	if err := status.CheckOwnOptions(dir); err != nil {
		return err
	}
	// The daemon checks again, but can answer only with an errno.
	current, err := status.config()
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
