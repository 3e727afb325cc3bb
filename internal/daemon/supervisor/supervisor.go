// Package supervisor mounts shmgc and supervises its worker.
//
// The supervisor holds all that must outlive a worker: the FUSE device, the
// store, the memory files with the state and the unanswered requests, and the
// descriptors of unlinked files that are open on the cached path. While it
// lives, clients of a dead worker wait instead of failing. It never touches the
// mount, so nothing that the mount does can block it.
package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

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
}

// Supervisor is a mount and its worker.
type Supervisor struct {
	Passthrough bool
	// Warnings are for whoever asked for the mount.
	Warnings []string
	// MadeWay says why the worker of a sandbox has unmounted, if it has.
	MadeWay atomic.Pointer[string]

	log        *slog.Logger
	logFile    *os.File
	hello      link.Hello
	config     mountopts.Config
	store      store.Mount
	files      [link.FDControl + 1]int // a worker's descriptors by their number there, or -1
	kept       map[uint64]int
	program    string // the path that an upgrade starts from
	socketPath string // of a watcher
	worker     *worker
	orders     chan order
	totals     chan control.Totals // the answer to orderTotals
	stopping   bool
}

type order int

const (
	orderStop order = iota
	orderUpgrade
	orderTotals
)

// Mount mounts shmgc, or with Config.Watch starts a watcher, and returns once it
// serves. After an error nothing is mounted or watched.
func Mount(o Options) (s *Supervisor, err error) {
	s = &Supervisor{
		log: slog.New(slog.NewTextHandler(o.Log, nil)), logFile: o.Log,
		kept: map[uint64]int{}, orders: make(chan order, 8), totals: make(chan control.Totals, 1),
		store: store.Mount{Tree: -1, Root: -1},
	}
	for i := range s.files {
		s.files[i] = -1
	}
	if o.Config.Watch {
		if err := s.startWatcher(o); err != nil {
			s.close()
			return nil, err
		}
		s.log.Info("started", "dir", s.hello.Dir, "options", s.hello.Options)
		return s, nil
	}
	if err := s.mount(o); err != nil {
		s.close()
		return nil, rights(err)
	}
	s.log.Info("mounted", "dir", s.hello.Dir, "passthrough", s.Passthrough, "options", s.hello.Options)
	for _, warning := range s.Warnings {
		s.log.Warn(warning)
	}
	return s, nil
}

func (s *Supervisor) mount(o Options) error {
	if err := proc.CheckView(); err != nil {
		return err
	}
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
	if o.Sandbox {
		s.store, err = store.Cover(o.Dir)
	} else {
		s.store, err = openStore(place, s.config)
	}
	if err != nil {
		return err
	}
	s.files[link.FDStore], err = unix.FcntlInt(uintptr(s.store.Root), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if s.store.Covered && !o.Sandbox { // no watcher can have any other store
		if err := announce(s.store.Root, place.Path); err != nil {
			return err
		}
	}
	if err := s.openFiles(); err != nil {
		return err
	}
	mount, err := NewFUSE(s.files[link.FDFuse], s.config.Flags, s.config.Labels)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	s.hello = link.Hello{Dir: place.Path, Options: s.config.String(), Covered: s.store.Covered, Mounted: time.Now(), Ephemeral: o.Sandbox}
	s.hello.Device, err = mounts.Device(mount)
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
		if s.store.Covered && !s.store.Empty() {
			s.Warnings = append(s.Warnings, "without passthrough, a mapping made before this mount does not see stores "+
				"made through it; restart the programs that share the files already there")
		}
	}
	if !s.config.NoACL {
		mount, err = mountOfTop(mount)
		if err != nil {
			return err
		}
		defer unix.Close(mount)
	}
	if err := unix.MoveMount(mount, "", unix.AT_FDCWD, place.Path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return fmt.Errorf("attach the mount: %w", err)
	}
	return nil
}

func (s *Supervisor) openFiles() (err error) {
	for fd, name := range map[int]string{link.FDSlots: "shmgc-requests", link.FDJournalA: "shmgc-state", link.FDJournalB: "shmgc-state"} {
		s.files[fd], err = unix.MemfdCreate(name, unix.MFD_CLOEXEC)
		if err != nil {
			return fmt.Errorf("make a memory file: %w", err)
		}
	}
	s.program, err = os.Executable()
	if err == nil {
		s.files[link.FDProgram], err = unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	if err != nil || s.config.Metrics == "" {
		return err
	}
	listener, err := net.Listen("tcp", s.config.Metrics)
	if err != nil {
		return fmt.Errorf("metrics=%s: %w; choose another address", s.config.Metrics, err)
	}
	defer listener.Close()
	raw, err := listener.(*net.TCPListener).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.files[link.FDMetrics], dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return errors.Join(err, dupErr)
}

// close ends the worker and lets go of everything. Closing the FUSE device
// fails whatever still waits on the mount.
func (s *Supervisor) close() {
	if s.worker != nil {
		s.worker.kill()
		s.await(s.worker)
	}
	if s.socketPath != "" {
		_ = os.Remove(s.socketPath) // or else the next watcher does
	}
	for _, fd := range s.files {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
	for _, fd := range s.kept {
		unix.Close(fd)
	}
	if s.store.Tree > 0 {
		s.store.Close()
	}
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
func (s *Supervisor) Unmount() error {
	if s.hello.Watch {
		s.Stop()
		return nil
	}
	return mounts.Unmount(s.hello.Dir, s.hello.Device)
}

func (s *Supervisor) order(o order) {
	select {
	case s.orders <- o:
	default:
	}
}
