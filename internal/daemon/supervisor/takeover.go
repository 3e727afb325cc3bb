package supervisor

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/mounts"
	"shmgc/mountopts"
)

// errNoStandIn says that there is nothing to take over.
var errNoStandIn = errors.New("no stand-in serves this directory")

// takeOver is mount for a directory that has a stand-in: see package link.
// After an error the stand-in carries on.
func (s *Supervisor) takeOver(o Options) error {
	place, err := mounts.At(o.Dir)
	if err != nil {
		return errNoStandIn
	}
	standIn, err := link.DialStandIn(place.Path)
	if err != nil {
		return errNoStandIn
	}
	defer standIn.Close()
	standIn.SetTimeout(takeoverTimeout)
	_ = standIn.Send(link.KindTakeOver, nil) // or else nothing is received
	offer, err := standIn.ReceiveHandover()
	if err != nil {
		return errNoStandIn
	}
	s.adopt(offer)
	if !s.belongsAt(place) {
		return errNoStandIn
	}
	program, err := s.openProgram()
	if err != nil {
		return err
	}
	err = s.reconfigure(inheritFlags(o.Config, place))
	if err == nil && s.hello.Lingering {
		err = s.reattach(place)
	}
	if err != nil {
		unix.Close(program)
		return err
	}

	_ = standIn.Send(link.KindQuit, nil) // or else nothing is received
	rest, err := standIn.ReceiveHandover()
	if err != nil { // its worker lives on, and starts another stand-in
		return fmt.Errorf("the daemon that still serves it ended during the takeover (%w); try again", err)
	}
	s.adopt(rest)
	s.closeSpareMount()
	s.hello.Lingering, s.hello.Options, s.hello.NewOptions = false, s.config.String(), true
	s.upgrade(program)
	return nil
}

// belongsAt reports whether the adopted connection is alive, and was mounted on what shows at place.
func (s *Supervisor) belongsAt(place mounts.Place) bool {
	if s.hasEnded() {
		return false
	}
	if !s.hello.Lingering {
		return place.Device == s.hello.Device
	}
	storeDevice, _ := mounts.Device(s.files[link.FDStore]) // cannot fail on an open file
	return place.Mount.FSType != control.FSType && (!s.hello.Covered || place.Device == storeDevice)
}

// reconfigure takes the options of the new mount, but for those that the connection has fixed.
func (s *Supervisor) reconfigure(config mountopts.Config) error {
	old, err := mountopts.ParseSaved(s.hello.Options)
	if err != nil {
		return fmt.Errorf("the daemon that still serves it has options that this release lacks: %w", err)
	}
	stays := func(differs bool, what string) {
		if differs {
			s.Warnings = append(s.Warnings, what+" cannot change in a takeover; that takes a stop which outlasts every user of the mount")
		}
	}
	stays(config.Passthrough != old.Passthrough, "passthrough=")
	stays(config.NoACL != old.NoACL, "noacl")
	stays(!slices.Equal(config.Labels, old.Labels), "a label")
	config.Passthrough, config.NoACL, config.Labels = old.Passthrough, old.NoACL, old.Labels
	if !s.hello.Lingering {
		config.Flags = old.Flags
	}
	s.config = config

	if config.Metrics != old.Metrics || s.files[link.FDMetrics] < 0 {
		s.closeFile(link.FDMetrics)
		if err := s.listenForMetrics(); err != nil {
			return err
		}
	}
	return resize(s.files[link.FDStore], config.Tmpfs)
}

// resize gives a store that exists the size= and nr_inodes= among options.
func resize(root int, options []string) error {
	if len(options) == 0 {
		return nil
	}
	if err := store.New(root).Resize(options); err != nil {
		return fmt.Errorf("the tmpfs that has its files refuses that size= or nr_inodes= (%w); give no less than is in use", err)
	}
	return nil
}

// reattach shows the stopped mount at its directory again.
func (s *Supervisor) reattach(place mounts.Place) error {
	if err := checkNothingHidden(place, s.hello.Covered); err != nil {
		return err
	}
	// The options do not tell: those of a release without ACLs lack noacl.
	hasTop, err := fusedev.HasACLs(s.files[link.FDSlots])
	if err != nil {
		return err
	}
	// From Linux 5.15, a mount of a device that is connected shares its filesystem.
	whole, err := NewFUSE(s.files[link.FDFuse], s.config.Flags, s.config.Labels)
	switch {
	case err == nil && hasTop:
		defer unix.Close(whole)
		return s.attach(whole, place.Path)
	case err == nil:
		defer unix.Close(whole)
		return moveMount(whole, place.Path)
	case s.hasEnded():
		return errNoStandIn
	case s.spareMount >= 0:
		return moveMount(s.spareMount, place.Path)
	}
	return fmt.Errorf("a stopped shmgc still serves programs that have its mount, and before Linux 5.15 it can be taken over "+
		"only for %v; restart those programs first", takeoverWindow)
}

// hasEnded reports whether the kernel has ended the FUSE connection.
func (s *Supervisor) hasEnded() bool {
	device := []unix.PollFd{{Fd: int32(s.files[link.FDFuse])}}
	_, _ = unix.Poll(device, 0) // or else it counts as alive
	return device[0].Revents&unix.POLLERR != 0
}
