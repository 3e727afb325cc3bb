// Package runtimes reads what a container's runtime has recorded of it: its names, and
// what it asks of the watcher. Unlike a process's memory, that cannot be overwritten.
//
// A runtime leaves a monitor beside each container, as the parent of its first process:
// containerd's shim, or conmon. The monitor's arguments say where the record is, so
// nothing has to be configured, and nothing mounted into the daemon's own container.
//
// Under Kubernetes the record comes from containerd's CRI socket, or from CRI-O's or Docker's
// files. For Docker, Podman and nerdctl it is the OCI bundle, and Docker's record or conmon's
// arguments. A systemd service and a Slurm job are named by their cgroup, and anything else by
// its processes.
package runtimes

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/linux/proc"
)

// Where a container puts its wish.
const (
	Variable   = "SHMGC_WATCH"
	Annotation = "shmgc/watch"
)

// MaxWish is the length of the longest wish that a watcher takes.
const MaxWish = 2048

// Container says where the record of one is. It is saved as JSON.
type Container struct {
	ID      string `json:"id"`
	Monitor int    `json:"monitor"` // a pid; the paths are as that process sees them
	Started uint64 `json:"started"` // the monitor's proc.Stat.Start
	// InPod says that the record may have an annotation, which is nowhere else.
	InPod bool `json:"in_pod,omitempty"`

	Socket  string `json:"socket,omitempty"` // of the CRI
	Sandbox string `json:"sandbox,omitempty"`
	Volume  string `json:"volume,omitempty"` // its /dev/shm, if the ID does not tell
	Bundle  string `json:"bundle,omitempty"`
	Name    string `json:"name,omitempty"` // if the monitor tells it
}

// Record is what a runtime says of a container, and of those that share its /dev/shm.
type Record struct {
	Workload place.Workload // for a pod, without Container
	// Names has the name of each container by its id. That of a pod's sandbox is empty.
	Names  map[string]string
	Wishes []Wish
	// Pod is set if the record is of each container that has had the /dev/shm. Reading it tells of later ones too.
	Pod *Container
}

// Wish is the value of a Variable or an Annotation.
type Wish struct {
	IsAnnotation bool
	Value        string
	// Misplaced is where it was instead, if that is only like either.
	Misplaced string
}

// maxDepth is how far above a process its monitor is looked for.
const maxDepth = 32

// Find returns the container that a process is in, if a monitor is above it. It may wait for a moment.
func Find(pid int) (c Container, ok bool, err error) {
	stat, err := proc.StatPromptly(pid)
	for depth := 0; err == nil && stat.Parent > 0 && depth < maxDepth; depth++ {
		monitor := stat.Parent
		stat, err = proc.StatPromptly(monitor)
		if err == nil && (stat.Comm == "conmon" || stat.Comm == "containerd-shim") {
			c, err = proc.Promptly(monitor, func() (Container, error) { return under(monitor, stat, pid) }, nil)
			return c, err == nil && c.Socket+c.Bundle != "", err
		}
	}
	return c, false, err
}

// under describes the container of a process from the arguments of its monitor.
func under(monitor int, stat proc.Stat, pid int) (Container, error) {
	line, err := os.ReadFile(proc.Path(monitor, "cmdline"))
	if err != nil {
		return Container{}, err
	}
	groups, err := proc.ReadCgroups(pid)
	if err != nil {
		return Container{}, err
	}
	args := strings.Split(string(line), "\x00")
	value := func(flag string) string {
		if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
			return args[i+1]
		}
		return ""
	}
	cgroups := groups.Unified + groups.Memory + groups.Freezer
	c := Container{Monitor: monitor, Started: stat.Start, InPod: strings.Contains(cgroups, "kubepods")}
	switch {
	case stat.Comm == "conmon" && (slices.Contains(args, "-e") || slices.Contains(args, "--exec")): // of a visitor
	case stat.Comm == "conmon":
		c.ID, c.Bundle, c.Name = value("-c"), value("-b"), value("-n")
	case value("-namespace") == "k8s.io": // one shim has all of a pod
		c.Socket, c.Sandbox, c.InPod = value("-address"), value("-id"), true
		c.ID = cmp.Or(IDIn(cgroups), fmt.Sprint(pid))
		c.Bundle, _, _ = proc.Link(monitor, "cwd") // or else it is taken for a pod
	case value("-id") != "":
		c.ID = value("-id")
		c.Bundle, _, err = proc.Link(monitor, "cwd")
	}
	return c, err
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// IDIn returns the id of the innermost container that a path names, or "".
func IDIn(path string) string {
	ids := containerID.FindAllString(path, -1)
	if len(ids) == 0 {
		return ""
	}
	return ids[len(ids)-1]
}

// Read returns the record. It takes as long as the runtime does.
func (c Container) Read(ctx context.Context) (Record, error) {
	if c.Socket != "" && !c.isBare() {
		return c.askCRI(ctx)
	}
	return c.readBundle()
}

// HasEnded reports whether the monitor has, so that the record cannot be reached any more.
func (c Container) HasEnded() bool {
	stat, err := proc.StatPromptly(c.Monitor)
	return proc.Vanished(err) || err == nil && (stat.Start != c.Started || stat.Zombie)
}

// find returns an O_PATH descriptor. Any process can call itself a monitor, so no path leads out of its root.
func (c Container) find(path string) (*os.File, error) {
	root, err := os.OpenFile(proc.Path(c.Monitor, "root"), unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(root.Fd()), path, how)
	for tries := 0; err == unix.EAGAIN && tries < 10; tries++ { //nolint:errorlint // a bare errno: some mount or rename came between
		fd, err = unix.Openat2(int(root.Fd()), path, how)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// WishesIn returns those among the variables of an environment.
func WishesIn(variables []string) (wishes []Wish) {
	for _, variable := range variables {
		if name, value, _ := strings.Cut(variable, "="); name == Variable {
			wishes = append(wishes, Wish{Value: value})
		} else if strings.EqualFold(name, Variable) {
			wishes = append(wishes, Wish{Value: value, Misplaced: name})
		}
	}
	return wishes
}

// addPod notes the names of a pod, if there is one, and the annotation.
func (r *Record) addPod(namespace, pod string, annotations map[string]string, key string) {
	if pod != "" {
		r.Workload = place.Workload{Namespace: shortened(namespace), Pod: shortened(pod)}
	}
	if value, ok := annotations[key]; ok {
		r.Wishes = append(r.Wishes, Wish{IsAnnotation: true, Value: value})
	}
	r.addSlips("the annotation ", annotations, key)
}

var likeAnnotation = regexp.MustCompile(`(?i)^shmgc([./_-][a-z.]*)?[./_-]?watch$`)

// addSlips notes each key but the right one that was probably meant as the annotation.
func (r *Record) addSlips(kind string, values map[string]string, right string) {
	for key, value := range values {
		if key != right && likeAnnotation.MatchString(key) {
			r.Wishes = append(r.Wishes, Wish{Value: value, Misplaced: kind + key})
		}
	}
}

// shortened cuts a name to the longest that Kubernetes allows.
func shortened(name string) string { return text.Valid(name[:min(len(name), 253)]) }
