package runtimes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"shmgc/internal/base/place"
	"shmgc/internal/linux/proc"
)

// Kubelet's labels on a container. CRI-O makes annotations of them.
const (
	podName       = "io.kubernetes.pod.name"
	podNamespace  = "io.kubernetes.pod.namespace"
	containerName = "io.kubernetes.container.name"
)

// readBundle is for Docker, Podman, nerdctl and CRI-O. It needs no answer from any of their daemons.
func (c Container) readBundle() (r Record, err error) {
	var spec specs.Spec
	if err := c.readJSON(path.Join(c.Bundle, "config.json"), &spec); err != nil {
		return r, err
	} else if spec.Process == nil {
		return r, errors.New("its bundle has no process")
	}
	r.Wishes = WishesIn(spec.Process.Env)
	name, labels := cmp.Or(c.Name, spec.Annotations["nerdctl/name"]), spec.Annotations
	r.addPod(labels[podNamespace], labels[podName], labels, Annotation)
	if dir := dockersContainers(spec); dir != "" {
		name, labels, err = c.readDocker(dir, &r)
	}
	if r.Workload.Pod == "" {
		r.Workload = place.Workload{Container: shortened(name)}
	} else if name = labels[containerName]; name == "POD" { // the sandbox
		name = ""
	}
	r.Names = map[string]string{c.ID: shortened(name)}
	return r, err
}

// isBare reports whether a container is in containerd's namespace for Kubernetes, but in no pod.
func (c Container) isBare() bool {
	var spec specs.Spec
	return c.readJSON(path.Join(c.Bundle, "config.json"), &spec) == nil && spec.Annotations["io.kubernetes.cri.sandbox-id"] == ""
}

// dockersContainers returns the directory in which Docker has one for each container, or "".
// It binds /etc/hostname from there.
func dockersContainers(spec specs.Spec) string {
	for _, m := range spec.Mounts {
		dir, id := path.Split(path.Dir(m.Source))
		if m.Destination == "/etc/hostname" && strings.HasSuffix(dir, "/containers/") && id == IDIn(id) {
			return dir
		}
	}
	return ""
}

// dockerConfig is Docker's own record, since its bundle has no name.
type dockerConfig struct {
	Name   string
	Config struct{ Labels map[string]string }
}

// readDocker also adds to r the pod that cri-dockerd has made the container for, if any.
func (c Container) readDocker(dir string, r *Record) (name string, labels map[string]string, err error) {
	var own, sandbox dockerConfig
	err = c.readJSON(path.Join(dir, c.ID, "config.v2.json"), &own)
	labels = own.Config.Labels
	if err == nil && labels[podName] != "" {
		err = c.readJSON(path.Join(dir, cmp.Or(labels["io.kubernetes.sandbox.id"], c.ID), "config.v2.json"), &sandbox)
		r.addPod(labels[podNamespace], labels[podName], sandbox.Config.Labels, "annotation."+Annotation)
	}
	return strings.TrimPrefix(own.Name, "/"), labels, err
}

// maxRecord is above what the kernel allows for an environment by default.
const maxRecord = 4 << 20

func (c Container) readJSON(name string, into any) error {
	found, err := c.find(name)
	if err != nil {
		return err
	}
	defer found.Close()
	if info, err := found.Stat(); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", name)
	}
	file, err := os.Open(proc.FDPath(int(found.Fd())))
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(io.LimitReader(file, maxRecord)).Decode(into)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}
