package supervisor

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
)

// begin starts a watcher. The supervisor then holds the socket, the fanotify
// groups and the memory files, and nothing of any tmpfs.
func (s watcher) begin(o Options) error {
	s.config = o.Config
	s.hello = link.Hello{Watch: true, Options: s.config.String(), Mounted: time.Now(), Ephemeral: o.Sandbox}
	s.hello.JobSocket, s.hello.InPlace = o.JobSocket, o.InPlace
	var device uint64
	if o.Dir != control.Everywhere {
		place, err := watchable(o.Dir)
		if err != nil {
			return err
		}
		s.hello.Dir, device = place.Path, place.Device
	}
	filesystem, err := filesystemOf(s.hello.Dir)
	if err != nil {
		return err
	}
	if o.JobSocket == "" {
		if err := fanotify.Probe(); err != nil {
			return err
		}
	}
	var old *predecessor
	if o.Config.Replace {
		s.depot = openDepot()
		if old, err = s.findPredecessor(filesystem); err != nil {
			return err
		}
	}
	if old != nil {
		err = s.replace(old, filesystem)
	} else {
		err = s.beginAnew(device, filesystem)
	}
	if err != nil {
		return err
	}
	s.deposit()
	s.log.Info("started", "dir", s.hello.Dir, "options", s.hello.Options, "took_over", old != nil)
	return nil
}

// filesystemOf returns the id of the tmpfs at dir, or 0 for control.Everywhere.
func filesystemOf(dir string) (uint64, error) {
	if dir == control.Everywhere {
		return 0, nil
	}
	var st unix.Statfs_t
	err := unix.Statfs(dir, &st)
	return mounts.FilesystemID(&st), err
}

func (s watcher) beginAnew(device, filesystem uint64) error {
	if s.hello.Dir != control.Everywhere && !s.hello.Ephemeral { // whose keeper has reserved it
		link.Dismiss(s.hello.Dir)
		if err := checkUnserved(device, filesystem); err != nil {
			return err
		}
	}
	announcer, err := unix.MemfdCreate("shmgc-presence", unix.MFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("make a memory file: %w", err)
	}
	s.files[link.FDStore] = announcer
	if err := s.listen(filesystem); err != nil {
		return err
	}
	if err := s.openFiles(); err != nil {
		return err
	}
	s.allowReplacing(filesystem)
	return s.start()
}

// allowReplacing listens for shmgc watch --replace.
func (s watcher) allowReplacing(filesystem uint64) {
	if s.hello.Ephemeral {
		return
	}
	if err := s.listenForNewcomers(link.WatcherSocket(filesystem)); err != nil {
		s.log.Warn("cannot listen for shmgc watch --replace", "error", err)
	}
}

func (s watcher) settleIn() {
	s.controlPath = pathOf(s.files[link.FDControl])
	if filesystem, err := filesystemOf(s.hello.Dir); err == nil { // or else the worker is about to end
		s.allowReplacing(filesystem)
	}
}

// pathOf returns where a socket listens, or nothing.
func pathOf(socket int) string {
	address, _ := unix.Getsockname(socket)
	if named, ok := address.(*unix.SockaddrUnix); ok {
		return named.Name
	}
	return ""
}

func (s watcher) stop(w *worker) { w.quit(link.QuitForGood, nil) }

func (s watcher) unmount() error {
	s.Stop()
	return nil
}

// makeWay only says so, since no program waits for a watcher.
func (s watcher) makeWay(cause string) {
	s.log.Error("nothing is collected until a worker serves again", "cause", cause)
}

func (s watcher) comeBack() bool { return false }

func (s watcher) ending() string { return "stopped" }

// watchable checks that dir is the root of a tmpfs.
func watchable(dir string) (mounts.Place, error) {
	place, err := mounts.At(dir)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		return place, errors.New("no such directory; name one on which a tmpfs is mounted")
	case err != nil:
		return place, err
	case place.Mount.FSType == control.FSType:
		return place, errors.New("shmgc is mounted there and collects already; umount it first")
	case place.Mount.FSType != "tmpfs":
		return place, fmt.Errorf("it is on %s, and only a tmpfs can be watched; mount one there, or use shmgc mount", place.Mount.FSType)
	case !place.Top || place.Mount.Root != "/":
		return place, fmt.Errorf("it is only a part of the tmpfs at %s; watch the root of that, or mount a tmpfs there", place.Mount.Mountpoint)
	}
	return place, nil
}

// checkUnserved fails if a daemon serves the tmpfs with this device and id.
func checkUnserved(device, filesystem uint64) error {
	daemons, err := presence.FindAll()
	if err != nil {
		return err
	}
	err = daemons.CheckUnserved(device, filesystem)
	if errors.Is(err, presence.ErrWatched) {
		return fmt.Errorf("%w already; end that with shmgc watch --stop, or take it over with --replace (for watch --all, add --all)", err)
	} else if err != nil {
		return fmt.Errorf("%w; unmount that first, or if it is stopped end the programs that still have it", err)
	}
	return nil
}

// listen makes the socket on which the commands ask, unless a watcher has it.
func (s watcher) listen(filesystem uint64) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.files[link.FDControl] = fd
	if name := s.hello.JobSocket; name != "" {
		return errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: name}), unix.Listen(fd, 1024))
	}
	path := control.SocketOf(filesystem)
	err = bind(fd, path, 0o666)
	if errors.Is(err, errListening) {
		return errors.New("a watcher is running already; take it over with --replace, or end it with shmgc watch --stop")
	}
	if err == nil {
		s.controlPath = path
	}
	return err
}
