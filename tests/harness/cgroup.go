package harness

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// Cgroup is a cgroup that a test made, and that is removed after it.
type Cgroup struct {
	Dir string
	v1  bool
	e   *Env
}

// Cgroup makes a v2 cgroup.
func (e *Env) Cgroup() Cgroup {
	e.NeedRoot()
	unified, _ := proc.Hierarchies()
	if len(unified) == 0 {
		e.Lacks("cgroup v2")
	}
	return e.cgroupIn(unified[0].Mountpoint, false)
}

// FreezerCgroup makes a v1 cgroup, of the kind that Slurm and container runtimes use on a hybrid node.
func (e *Env) FreezerCgroup() Cgroup {
	e.NeedRoot()
	freezer := proc.EveryHierarchy().Of("freezer")
	if len(freezer) == 0 {
		e.Lacks("cgroup v1's freezer")
	}
	own, err := proc.ReadCgroups(os.Getpid())
	e.Must(err)
	return e.cgroupIn(freezer[0].Mountpoint+"/"+strings.TrimPrefix(own.Freezer, freezer[0].Root), true)
}

// MemoryCgroup makes a cgroup with a limit, in whichever hierarchy has the controller.
func (e *Env) MemoryCgroup(limit int) (c Cgroup) {
	e.NeedRoot()
	if _, memory := proc.Hierarchies(); len(memory) > 0 {
		own, err := proc.ReadCgroups(os.Getpid())
		e.Must(err)
		c = e.cgroupIn(memory[0].Mountpoint+"/"+strings.TrimPrefix(own.Memory, memory[0].Root), true)
		c.write("memory.limit_in_bytes", limit)
		c.write("memory.swappiness", 0)
		return c
	}
	c = e.Cgroup()
	c.write("memory.max", limit)
	_ = os.WriteFile(c.Dir+"/memory.swap.max", []byte("0"), 0) // there may be no swap
	return c
}

func (e *Env) cgroupIn(parent string, v1 bool) Cgroup {
	dir, err := os.MkdirTemp(parent, "shmgc-test-")
	e.Must(err)
	e.Must(os.Chmod(dir, 0o755))
	c := Cgroup{dir, v1, e}
	e.Cleanup(c.Remove)
	return c
}

// Below makes a cgroup at a path below this one.
func (c Cgroup) Below(path string) Cgroup {
	c.Dir += "/" + path
	c.e.Must(os.MkdirAll(c.Dir, 0o755))
	return c
}

// Remove kills what is in the cgroup and below it, and removes them all.
func (c Cgroup) Remove() {
	c.e.Await("the cgroup is removed", func() bool { return removeCgroup(c.Dir) })
}

func removeCgroup(dir string) (isGone bool) {
	members, _ := os.ReadFile(dir + "/cgroup.procs")
	for field := range strings.FieldsSeq(string(members)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			removeCgroup(dir + "/" + entry.Name())
		}
	}
	err := unix.Rmdir(dir)
	return err == nil || errors.Is(err, unix.ENOENT)
}

func (c Cgroup) write(file string, value int) {
	c.e.Must(os.WriteFile(c.Dir+"/"+file, fmt.Append(nil, value), 0))
}

// Add moves a process in.
func (c Cgroup) Add(pid int) { c.write("cgroup.procs", pid) }

// Actor starts an actor inside.
func (c Cgroup) Actor() *Actor {
	a := c.e.Actor()
	c.Add(a.PID)
	return a
}

// Usage returns the memory charged to the cgroup.
func (c Cgroup) Usage() int {
	file := "/memory.current"
	if c.v1 {
		file = "/memory.usage_in_bytes"
	}
	text, err := os.ReadFile(c.Dir + file)
	c.e.Must(err)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	c.e.Must(err)
	return n
}
