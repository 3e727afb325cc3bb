package watch_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// These stand in for the runtimes, so that a test can have them slow or gone. tests/platforms has the real ones.

func idOf(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(name))) }

// monitored runs setup and then an actor in new namespaces, as the child of a monitor with these arguments.
func monitored(e *Env, name, setup string, monitor ...string) container {
	program := Scratch + "/" + monitor[0]
	if _, err := os.Stat(program); err != nil {
		e.Sh(`printf '#!/bin/sh\nunshare --mount --ipc sh -ec "$SETUP"; exit\n' >` + program + "; chmod +x " + program)
	}
	cmd := Command(0, append([]string{program}, monitor[1:]...)...)
	cmd.Env = append(os.Environ(), "HOSTNAME="+name, "SETUP="+setup+"; exec "+ActorProgram)
	return container{e.Start(cmd), e, name}
}

// containerd answers for the pods of a test.
type containerd struct {
	cri.UnimplementedRuntimeServiceServer
	e      *Env
	cgroup Cgroup
	server *grpc.Server

	mu         sync.Mutex // held to make it slow
	pods       []*cri.PodSandbox
	containers []*cri.Container
	specs      map[string]specs.Spec
}

const criSocket = Scratch + "/containerd.sock"

func startContainerd(e *Env) *containerd {
	c := &containerd{e: e, cgroup: e.Cgroup(), specs: map[string]specs.Spec{}}
	c.serve()
	return c
}

func (c *containerd) serve() {
	listener, err := net.Listen("unix", criSocket)
	c.e.Must(err)
	server := grpc.NewServer()
	c.server = server
	cri.RegisterRuntimeServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
}

func (c *containerd) ListPodSandbox(_ context.Context, r *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isOther := func(p *cri.PodSandbox) bool { return p.GetId() != r.GetFilter().GetId() }
	return &cri.ListPodSandboxResponse{Items: slices.DeleteFunc(slices.Clone(c.pods), isOther)}, nil
}

func (c *containerd) ListContainers(_ context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isOther := func(one *cri.Container) bool { return one.GetPodSandboxId() != r.GetFilter().GetPodSandboxId() }
	return &cri.ListContainersResponse{Containers: slices.DeleteFunc(slices.Clone(c.containers), isOther)}, nil
}

func (c *containerd) ContainerStatus(_ context.Context, r *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := json.Marshal(map[string]any{"runtimeSpec": c.specs[r.GetContainerId()]})
	return &cri.ContainerStatusResponse{Info: map[string]string{"info": string(info)}}, err
}

// pod has a tmpfs that is mounted on the host.
type pod struct {
	runtime  *containerd
	id, name string
	shm      string
}

// makePod makes a pod without containers. Unless it is empty, wish is its annotation.
func (c *containerd) makePod(namespace, name, wish string) pod {
	p := pod{runtime: c, id: idOf(namespace + name), name: name}
	p.shm = Scratch + "/sandboxes/" + p.id + "/shm"
	sandbox := &cri.PodSandbox{Id: p.id, Metadata: &cri.PodSandboxMetadata{Namespace: namespace, Name: name}}
	if wish != "" {
		sandbox.Annotations = map[string]string{"shmgc/watch": wish}
	}
	c.mu.Lock()
	c.pods = append(c.pods, sandbox)
	c.mu.Unlock()
	c.e.Sh(fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs -o size=64m shm %[1]s", p.shm))
	return p
}

// withEmptyDir returns the pod as a container sees it that has a volume as its /dev/shm.
func (p pod) withEmptyDir() pod {
	p.shm = Scratch + "/" + p.name + "/" + emptyDir
	p.runtime.e.Sh(fmt.Sprintf("mkdir -p %[1]s; mount -t tmpfs -o size=64m tmpfs %[1]s", p.shm))
	return p
}

// create records a container. Only the record has its environment.
func (p pod) create(name string, env ...string) (id string) {
	c := p.runtime
	c.mu.Lock()
	defer c.mu.Unlock()
	id = idOf(fmt.Sprint(len(c.containers)))
	c.containers = append(c.containers, &cri.Container{Id: id, PodSandboxId: p.id, Metadata: &cri.ContainerMetadata{Name: name}})
	c.specs[id] = specs.Spec{Process: &specs.Process{Env: env}, Mounts: []specs.Mount{{Destination: "/dev/shm", Source: p.shm}}}
	return id
}

// start starts a container that was created, and does not wait for the watcher.
func (p pod) start(id string) container { return p.startWith(id, "true") }

// startWith is start with one more command before the actor.
func (p pod) startWith(id, command string) container {
	setup := fmt.Sprintf("echo $$ >%s/cgroup.procs; mount --bind %s /dev/shm; %s", p.runtime.cgroup.Below(id).Dir, p.shm, command)
	return monitored(p.runtime.e, p.name, setup, "containerd-shim-runc-v2", "-namespace", "k8s.io", "-id", p.id, "-address", criSocket)
}

// run starts a container, and waits until the watcher has read its record.
func (p pod) run(name string, env ...string) container {
	c := p.start(p.create(name, env...))
	c.awaitPolicy()
	return c
}

// status is what the watcher says of the container's tmpfs, once it has found that.
func (c container) status() (status control.Status) {
	c.e.Helper()
	c.e.Await(c.name+" is watched", func() bool {
		status, _ = control.GetStatus(c.shm())
		return len(status.Watched) == 1
	})
	return status
}

// awaitPolicy waits until the watcher has looked at the container, and knows what it asks for.
func (c container) awaitPolicy() control.Tmpfs {
	c.e.Helper()
	c.e.Run("nsenter", "--mount", "-t", fmt.Sprint(c.PID), Shmgc, "status", "--all") // so that it is found now
	c.e.Await("the policy of "+c.name+" is known", func() bool {
		return !slices.ContainsFunc(c.status().Unwatched, func(u control.Unwatched) bool { return u.Reason == control.ReasonPolicyUnknown })
	})
	return c.status().Watched[0]
}

// entry returns what ls says of one of the container's files.
func (c container) entry(name string) control.Entry {
	c.e.Helper()
	var entries []control.Entry
	c.e.JSON(0, &entries, "ls", c.shm())
	i := slices.IndexFunc(entries, func(entry control.Entry) bool { return entry.Name.Name == name })
	if i < 0 {
		c.e.Fatalf("%s has no %s, but %+v", c.name, name, entries)
	}
	return entries[i]
}
