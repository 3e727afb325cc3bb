// Package supervisor mounts shmgc and supervises its worker.
//
// The supervisor holds all that must outlive a worker: the FUSE device, the
// store, the memory files with the state and the unanswered requests, and the
// descriptors of unlinked files that are open on the cached path. While it
// lives, clients of a dead worker wait instead of failing. It never touches the
// mount, so nothing that the mount does can block it.
//
// When it is stopped or dies, its worker starts another: see standin.go.
package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/logs"
	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

// Options say what to mount.
type Options struct {
	Dir    string
	Config mountopts.Config
	Log    *os.File
	// Sandbox says that Dir is a new tmpfs, and asks for a worker that obeys no
	// signal and does not outlive the supervisor.
	Sandbox bool
	// JobSocket and InPlace are those of link.Hello.
	JobSocket string
	InPlace   bool
}

// Supervisor is a mount and its worker.
type Supervisor struct {
	Passthrough bool
	// Warnings are for whoever asked for the mount.
	Warnings []string
	// MadeWay says why the worker of a sandbox has unmounted, if it has.
	MadeWay atomic.Pointer[string]

	engine      engine
	log         *slog.Logger
	logFile     *os.File
	hello       link.Hello
	config      mountopts.Config
	files       [link.FDOpens + 1]int // a worker's descriptors by their number there, or -1
	kept        map[uint64]int
	program     string // the path that an upgrade starts from
	socketPath  string // where newcomers connect
	controlPath string // of link.FDControl
	depot       depot
	newcomers   chan link.Socket
	successor   *link.Socket // the newcomer that takes over
	worker      *worker
	orders      chan order
	totals      chan control.Totals // the answer to orderTotals
	stopping    bool
	comesBack   bool // the mount has made way

	// Only a stand-in, or a mount that has made way, has the rest.

	spareMount int // link.FDMount, or -1
	windowEnds <-chan time.Time
}

type order int

const (
	orderStop order = iota
	orderUpgrade
	orderTotals
)

func newSupervisor(log *os.File, config mountopts.Config) *Supervisor {
	s := &Supervisor{
		log: logs.New(log, config.LogFormat), logFile: log,
		kept: map[uint64]int{}, orders: make(chan order, 8), totals: make(chan control.Totals, 1),
		spareMount: -1, newcomers: make(chan link.Socket),
	}
	s.engine = newEngine(s, config.Watch)
	for i := range s.files {
		s.files[i] = -1
	}
	return s
}

// Mount mounts shmgc, or with Config.Watch starts a watcher, and returns once it
// serves. After an error nothing is mounted or watched.
func Mount(o Options) (*Supervisor, error) {
	if err := proc.CheckView(); err != nil {
		return nil, err
	}
	s := newSupervisor(o.Log, o.Config)
	if err := s.engine.begin(o); err != nil {
		s.close()
		return nil, err
	}
	for _, warning := range s.Warnings {
		s.log.Warn(warning)
	}
	return s, nil
}

func (s mounter) begin(o Options) error {
	err := errNoStandIn
	if !o.Sandbox {
		err = s.takeOver(o)
	}
	tookOver := err == nil
	if errors.Is(err, errNoStandIn) {
		s.close() // whatever was offered
		s.Warnings = nil
		err = s.mount(o)
	}
	if err != nil {
		return rights(err)
	}
	s.log.Info("mounted", "dir", s.hello.Dir, "passthrough", s.Passthrough, "options", s.hello.Options, "took_over", tookOver)
	return nil
}

func (s mounter) ending() string { return "unmounted" }

func (s mounter) unmount() error { return mounts.Unmount(s.hello.Dir, s.hello.Device) }

func (s mounter) mount(o Options) error {
	place := mounts.Place{Path: o.Dir}
	var err error
	s.config = o.Config
	if !o.Sandbox {
		place, err = prepare(o.Dir, s.log.Warn)
		if err != nil {
			return err
		}
		s.config = inheritFlags(o.Config, place)
	}
	s.files[link.FDFuse], err = OpenDevice()
	if err != nil {
		return err
	}
	var tmpfs store.Mount
	if o.Sandbox {
		tmpfs, err = store.Cover(o.Dir)
	} else {
		tmpfs, err = openStore(place, s.config)
	}
	if err != nil {
		return err
	}
	s.files[link.FDStore], s.files[link.FDTree] = tmpfs.Root, tmpfs.Tree
	if tmpfs.Covered && !o.Sandbox { // no watcher can have any other store
		if err := announce(tmpfs.Root, place.Path); err != nil {
			return err
		}
	}
	if err := s.openFiles(); err != nil {
		return err
	}
	whole, err := NewFUSE(s.files[link.FDFuse], s.config.Flags, s.config.Labels)
	if err != nil {
		return err
	}
	defer unix.Close(whole)
	s.hello = link.Hello{Dir: place.Path, Options: s.config.String(), Covered: tmpfs.Covered, Mounted: time.Now(), Ephemeral: o.Sandbox}
	s.hello.Device, err = mounts.Device(whole)
	if err != nil {
		return err
	}
	if err := s.start(); err != nil {
		return err
	}
	s.Passthrough = s.worker.ready.Passthrough
	s.hello.Passthrough = s.Passthrough
	if !s.Passthrough {
		liftWritebackLimit(s.hello.Device)
		if tmpfs.Covered && !tmpfs.Empty() {
			s.Warnings = append(s.Warnings, "without passthrough, a mapping made before this mount does not see stores "+
				"made through it; restart the programs that share the files already there")
		}
	}
	return s.attach(whole, place.Path)
}

// attach shows a filesystem that is being served at dir.
func (s *Supervisor) attach(whole int, dir string) error {
	if s.config.NoACL {
		return moveMount(whole, dir)
	}
	top, err := mountOfTop(whole)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	return moveMount(top, dir)
}

func moveMount(mount int, dir string) error {
	if err := unix.MoveMount(mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return fmt.Errorf("attach the mount: %w", err)
	}
	return nil
}

// Stop has Run unmount and return. Any goroutine may call it.
func (s *Supervisor) Stop() { s.order(orderStop) }

// Upgrade has Run replace the worker with one from the program's path as it is
// now. Any goroutine may call it.
func (s *Supervisor) Upgrade() { s.order(orderUpgrade) }

// Totals asks the worker what it has collected. One goroutine may call it.
func (s *Supervisor) Totals() (totals control.Totals) {
	for range 30 { // a worker that dies takes the order with it
		s.order(orderTotals)
		select {
		case totals = <-s.totals:
			return totals
		case <-time.After(time.Second):
		}
	}
	return totals
}

// Unmount unmounts, which ends Run, unless a file is open: then it returns EBUSY.
// A watcher just stops.
func (s *Supervisor) Unmount() error { return s.engine.unmount() }

func (s *Supervisor) order(o order) {
	select {
	case s.orders <- o:
	default:
	}
}
