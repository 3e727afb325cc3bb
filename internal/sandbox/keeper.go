package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/daemon/supervisor"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/packet"
	"shmgc/mountopts"
)

// KeeperStage is the first argument of the process that runs Keep.
const KeeperStage = "__sandbox"

// The descriptors that a keeper starts with.
const (
	fdFirst    = 3
	fdListener = 4
)

type keeper struct {
	welcome    welcome
	place      []int
	supervisor *supervisor.Supervisor // nil for a plain tmpfs
	unmounted  chan struct{}          // closed once the supervisor has returned
}

// Keep is the keeper's program. Its argument is Options as JSON. Without one it
// only tries whether it may mount.
func Keep(args []string) error {
	if len(args) == 0 {
		return unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, "")
	}
	var o Options
	if err := json.Unmarshal([]byte(args[0]), &o); err != nil {
		return errors.New("a sandbox can be started only by shmgc run")
	}
	_ = os.WriteFile("/proc/self/comm", []byte("shmgc"), 0) // instead of "exe"
	// A launcher signals every process of a job, and the job needs its /dev/shm
	// until it has dealt with that.
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	first, err := packet.Open(fdFirst)
	if err != nil {
		return err
	}
	var listener *net.UnixListener
	if o.Share != "" {
		listener, err = openListener(fdListener)
		if err != nil {
			return err
		}
	}
	k := &keeper{welcome: welcome{Options: o.Options, Plain: o.Plain, First: true, InPlace: o.InPlace}}
	if err := k.build(o); err != nil {
		return errors.Join(err, send(first, welcome{Error: err.Error()}))
	}
	k.end(k.host(first, listener))
	return nil
}

// isolate keeps this namespace's mounts from showing in the one that it was
// copied from. That it worked for the mount that holds Dir is all that matters,
// and in a chroot the root may not be a mount.
func isolate() (err error) {
	for _, dir := range []string{"/", "/dev", Dir} {
		if err = unix.Mount("", dir, "", unix.MS_SLAVE|unix.MS_REC, ""); !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("cannot mount in a new namespace: %w; check %s%s", err, UserNamespaceSettings, orInPlace)
	}
	return nil
}

func (k *keeper) build(o Options) error {
	config, err := mountopts.Parse(o.Options)
	if err != nil {
		return err
	}
	if o.InPlace {
		return k.buildInPlace(config)
	}
	if err := isolate(); err != nil {
		return err
	}
	tmpfs, err := store.Private(append(nodeSize(), config.Tmpfs...))
	if err != nil {
		return err
	}
	// A node's watcher leaves the tmpfs alone for as long as this lasts.
	if err := presence.Announcer(tmpfs.Root).Serve(); err != nil {
		return err
	}
	if err := tmpfs.Attach(Dir); err != nil {
		return fmt.Errorf("mount on %s: %w", Dir, err)
	}
	for _, name := range []string{"/proc/self/ns/user", "/proc/self/ns/mnt", "/proc/self/ns/ipc", "/"} {
		fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", name, err)
		}
		k.place = append(k.place, fd)
	}
	if o.Plain != "" && !o.Watch {
		return nil
	}
	log, err := supervisor.OpenLog(config, os.Stderr)
	if err != nil {
		return err
	}
	config.Tmpfs = nil
	if o.Plain == "" {
		if err := k.mount(config, o.Cached, log); err != nil {
			return err
		}
	}
	if k.supervisor == nil && o.Watch && os.Geteuid() == 0 {
		k.supervisor, err = supervisor.Mount(supervisor.Options{Dir: Dir, Config: config.ForWatch(), Log: log, Sandbox: true})
		if err == nil {
			k.welcome.Watcher = OwnWatcher
		}
	}
	switch {
	case k.supervisor != nil:
		tmpfs.Close()
	case !o.Watch:
	case !o.WholeJob && !asksToKeep(config) && (o.Shim == "" || answers(control.Everywhere)):
		tmpfs.Close()
		if answers(Dir) { // which has shmgc watch --all take the tmpfs before the job starts
			k.welcome.Watcher = NodeWatcher
		}
	case o.Shim != "":
		k.watchJob(config, log)
	}
	k.supervise()
	return nil
}

func (k *keeper) buildInPlace(config mountopts.Config) error {
	log, err := supervisor.OpenLog(config, os.Stderr)
	if err == nil {
		k.watchJob(config, log)
		k.supervise()
	}
	return err
}

// watchJob sets k.supervisor to a JobWatcher's, or says in the welcome why not.
func (k *keeper) watchJob(config mountopts.Config, log *os.File) {
	o := supervisor.Options{Dir: Dir, Config: config.ForWatch(), Log: log, Sandbox: true, InPlace: k.welcome.InPlace}
	o.JobSocket = control.NewJobSocket(os.Getppid())
	var err error
	if k.supervisor, err = supervisor.Mount(o); err != nil {
		k.welcome.Unwatched = causeOf(err)
		return
	}
	k.welcome.Watcher, k.welcome.Socket = JobWatcher, o.JobSocket
}

func (k *keeper) supervise() {
	if s := k.supervisor; s != nil {
		k.unmounted = make(chan struct{})
		go func() {
			_ = s.Run() // after an error the job has the tmpfs underneath
			close(k.unmounted)
		}()
	}
}

// causeOf returns an error's text without the advice.
func causeOf(err error) string {
	cause, _, _ := strings.Cut(err.Error(), ";")
	return cause
}

// nodeSize returns the option that makes a tmpfs as large as the node's /dev/shm,
// if that is in memory. A later size= overrides it.
func nodeSize() []string {
	var st unix.Statfs_t
	if unix.Statfs(Dir, &st) != nil || st.Type != unix.TMPFS_MAGIC && st.Type != unix.FUSE_SUPER_MAGIC {
		return nil
	}
	return []string{fmt.Sprint("size=", st.Blocks*uint64(st.Bsize))}
}

// mount sets k.supervisor, or says in the welcome why not. It fails only if the options demand a mount.
func (k *keeper) mount(config mountopts.Config, cached bool, log *os.File) (err error) {
	demanded := config.Passthrough == "on" || config.Metrics != ""
	if config.Passthrough == "auto" && !cached {
		config.Passthrough = "on"
	}
	if config.Passthrough == "on" && !demanded && os.Geteuid() != 0 {
		k.welcome.Plain = "only root gets FUSE passthrough"
		return nil
	}
	k.supervisor, err = supervisor.Mount(supervisor.Options{Dir: Dir, Config: config, Log: log, Sandbox: true})
	if err == nil {
		return nil
	}
	k.welcome.Plain = causeOf(err)
	if errors.As(err, new(supervisor.NoPassthroughError)) {
		k.welcome.Plain = "no FUSE passthrough (--cached does without it)"
	}
	if demanded {
		return err
	}
	return nil
}

// asksToKeep reports whether the options spare anything by name, or everything.
// A node's watcher would not know of that.
func asksToKeep(config mountopts.Config) bool {
	return config.DryRun || len(config.Keep)+len(config.KeepKeys) > 0 || config.Grace > mountopts.Default().Grace
}

// answers reports whether a node's watcher has dir, and says so promptly.
func answers(dir string) bool {
	answer := make(chan error, 1)
	go func() { answer <- control.Ping(dir) }()
	select {
	case err := <-answer:
		return err == nil
	case <-time.After(time.Second):
		return false
	}
}
