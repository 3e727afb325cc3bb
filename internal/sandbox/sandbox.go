// Package sandbox gives jobs a private /dev/shm and SysV namespace.
//
// A sandbox is a keeper process in new mount and IPC namespaces, and for a plain
// user a new user namespace. It mounts a tmpfs on /dev/shm and shmgc over that.
// A member is a connection to the keeper, who hands it the namespaces. When the
// last connection closes, however that happens, the keeper ends, and the kernel
// frees the namespaces with all that is in them.
//
// Where shmgc cannot be mounted, the keeper starts a watcher. For a job in place
// it makes no namespace, and that watcher is all that it has.
package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/packet"
	"shmgc/internal/sandbox/job"
	"shmgc/mountopts"
)

// Dir is what a sandbox makes private.
const Dir = "/dev/shm"

// The watchers of a sandbox.
const (
	OwnWatcher  = "own"
	JobWatcher  = "job"  // which collects only what the shim reports
	NodeWatcher = "node" // shmgc watch --all, with its own options
)

// Options say what sandbox is wanted. Of those who share one, the first decides.
type Options struct {
	Share   string // empty for a sandbox of one's own
	Options string // of the mount, in full
	// Plain, if not empty, asks for a tmpfs without shmgc, and is the reason.
	Plain string
	// Cached has shmgc mounted even if there is no passthrough.
	Cached bool
	// Watch has a tmpfs without shmgc watched, where that is possible.
	Watch bool
	// Shim is the path of libshmgc.so, to preload on a tmpfs that is watched, or empty.
	Shim string
	// InPlace asks for no namespace, and a JobWatcher on the node's own /dev/shm.
	InPlace bool
	// WholeJob says that the sandbox is a Slurm job's, and is used by one step after another.
	WholeJob bool
}

// welcome is the keeper's first message. Unless it has an Error, it comes with
// the descriptors of a job.Place, or is InPlace. Different releases may share a sandbox, so it
// and Summary may only gain fields.
type welcome struct {
	Error   string
	Options string
	Plain   string // why shmgc is not mounted, if it is not
	Watcher string // who watches the tmpfs instead, if anybody
	First   bool   // this member started the sandbox
	Socket  string // of a JobWatcher
	// Unwatched is why there is no JobWatcher, if one was tried.
	Unwatched string
	InPlace   bool
}

// Summary is the keeper's answer to a member that leaves. Only the last gets figures.
type Summary struct {
	Files, Segments control.Usage // removed while the job ran, and at its end
	Ending          bool          // the keeper is about to exit
	MadeWay         string        // why shmgc was unmounted during the job, if it was
}

// Description is what a member is told of its sandbox.
type Description struct {
	// Options are the mount's, which another member may have chosen.
	Options string
	// Plain says why shmgc is not mounted. Only the first member is told this, and the rest.
	Plain string
	// Watcher says who collects instead. If it is empty, nothing goes before the end.
	Watcher string
	// Unwatched says why Watcher is empty, unless that is for want of the shim.
	Unwatched string
}

// Member is a place in a sandbox.
type Member struct {
	Description
	Place job.Place

	welcome welcome
	socket  *packet.Conn // nil if there is no keeper
	keeper  int          // its pid, if it is our child
}

// Enter joins a sandbox, and starts it if need be.
func Enter(o Options) (*Member, error) {
	if o.InPlace && control.Ping(Dir) == nil {
		if config, _ := mountopts.Parse(o.Options); asksToKeep(config) {
			return nil, errors.New("--in-place: shmgc serves " + Dir + " already, and would ignore keep=, dry_run and grace=; " +
				"drop those and use shmgc pin, or drop --in-place")
		}
		served := welcome{InPlace: true, Watcher: NodeWatcher, Socket: os.Getenv(control.SocketVariable)}
		return &Member{Description: Description{Watcher: NodeWatcher}, Place: job.Here, welcome: served}, nil
	}
	if o.InPlace && o.Shim == "" {
		return &Member{Place: job.Here, welcome: welcome{InPlace: true}}, nil
	}
	if o.Share != "" {
		return meet(o)
	}
	return found(o, -1)
}

// found starts a sandbox. Later members come through listener, unless it is -1.
func found(o Options, listener int) (*Member, error) {
	ours, theirs, err := packet.Pair()
	if err != nil {
		return nil, err
	}
	wishes, _ := json.Marshal(o) // strings and bools
	wanted := enough
	if o.InPlace {
		wanted = none
	}
	pid, err := spawn([]string{KeeperStage, string(wishes)}, wanted, theirs, listener)
	unix.Close(theirs)
	if err != nil {
		ours.Close()
		return nil, err
	}
	m, err := join(ours)
	if err != nil {
		_, _ = unix.Wait4(pid, nil, 0, nil)
		return nil, err
	}
	m.keeper = pid
	return m, nil
}

var errGone = errors.New("the sandbox ended before it was ready")

// join takes over a connection to a keeper, and waits to be welcomed.
func join(socket *packet.Conn) (*Member, error) {
	var w welcome
	fds, err := receive(socket, &w)
	if err == nil && w.Error != "" {
		err = errors.New(w.Error)
	} else if err == nil && len(fds) != 4 && !w.InPlace {
		err = errors.New("the sandbox's namespaces did not arrive; raise the limit on open files")
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	m := &Member{Description: Description{Options: w.Options}, Place: job.Here, welcome: w, socket: socket}
	if !w.InPlace {
		m.Place = job.Place{User: fds[0], Mount: fds[1], IPC: fds[2], Root: fds[3]}
	}
	if w.First {
		m.Plain, m.Watcher, m.Unwatched = w.Plain, w.Watcher, w.Unwatched
	}
	return m, nil
}

// KindVariable is "plain" in the environment of a job whose /dev/shm is a tmpfs without shmgc.
const KindVariable = "SHMGC_SANDBOX"

// Run runs a job in the sandbox, and returns how it ended. shim is as in Options.
func (m *Member) Run(j *job.Job, shim string) (unix.WaitStatus, error) {
	if m.welcome.Plain != "" {
		setVariable(KindVariable, "plain")
	} else if !m.welcome.InPlace {
		setVariable(KindVariable, "")
	}
	setVariable(control.SocketVariable, m.welcome.Socket)
	if m.welcome.Watcher == "" {
		shim = ""
	}
	preload(shim, j.Path)
	return j.Run(m.Place)
}

// setVariable unsets one whose value is empty, since it may be that of a sandbox around this one.
func setVariable(name, value string) {
	_ = os.Unsetenv(name) // these fail only for a bad name
	if value != "" {
		_ = os.Setenv(name, value)
	}
}

// leaveTimeout bounds the wait for a keeper that is stopped, or has very much to free.
const leaveTimeout = 60 * time.Second

// Leave gives the place up. If that ends the sandbox, it waits for the end.
func (m *Member) Leave() (s Summary) {
	if m.socket == nil {
		return s
	}
	defer m.socket.Close()
	for _, fd := range []int{m.Place.User, m.Place.Mount, m.Place.IPC, m.Place.Root} {
		unix.Close(fd)
	}
	_ = m.socket.SetReadDeadline(time.Now().Add(leaveTimeout))
	_ = m.socket.CloseWrite()
	if _, err := receive(m.socket, &s); err == nil && s.Ending {
		if _, err = receive(m.socket, new(Summary)); errors.Is(err, errGone) && m.keeper != 0 {
			_, _ = unix.Wait4(m.keeper, nil, 0, nil)
		}
	}
	return s
}

func send(socket *packet.Conn, v any, fds ...int) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return socket.Send(body, fds...)
}

func receive(socket *packet.Conn, v any) (fds []int, err error) {
	body, fds, err := socket.Receive()
	if errors.Is(err, io.EOF) {
		return nil, errGone
	} else if err != nil {
		return nil, fmt.Errorf("hear from the sandbox: %w", err)
	}
	return fds, json.Unmarshal(body, v)
}
