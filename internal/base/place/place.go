// Package place says where a file is, under shmgc watch --all: on which tmpfs, and of which workload.
package place

import (
	"cmp"
	"strings"
)

// Workload is what the runtime, systemd or Slurm calls whoever has a tmpfs. What is not known is empty.
type Workload struct {
	Namespace string `json:"namespace,omitempty"` // in Kubernetes
	Pod       string `json:"pod,omitempty"`
	// Container is its name in Docker, Podman or the pod. A pod's tmpfs has
	// none, since its containers share it. A file there has that of its maker.
	Container string `json:"container,omitempty"`
	Unit      string `json:"unit,omitempty"` // of systemd
	Job       string `json:"job,omitempty"`  // of Slurm
}

// String returns NAMESPACE/POD/CONTAINER as far as that is known, or the unit, or "job N".
func (w Workload) String() string {
	switch {
	case w.Pod != "":
		return strings.TrimSuffix(w.Namespace+"/"+w.Pod+"/"+w.Container, "/")
	case w.Job != "":
		return "job " + w.Job
	}
	return cmp.Or(w.Container, w.Unit)
}

// Place is zero unless the daemon is shmgc watch --all. Its strings are valid UTF-8.
type Place struct {
	// Where is "host", the container's host name, or else a pid and a cgroup. Two containers may have the same.
	Where    string   `json:"where,omitempty"`
	Workload Workload `json:"workload,omitzero"`
	// Tmpfs is an id in hexadecimal, which no other tmpfs has.
	Tmpfs string `json:"tmpfs,omitempty"`
}

// Label returns the best name for people.
func (p Place) Label() string { return cmp.Or(p.Workload.String(), p.Where) }
