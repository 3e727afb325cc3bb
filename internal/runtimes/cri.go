package runtimes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"shmgc/internal/linux/proc"
)

// askCRI is for containerd under Kubernetes, whose bundles lack the pod's annotations.
// It also tells of the pod's containers that have ended, as an init container has.
func (c Container) askCRI(ctx context.Context) (r Record, err error) {
	socket, err := c.find(c.Socket)
	if err != nil {
		return r, err
	}
	defer socket.Close()
	conn, err := grpc.NewClient("unix://"+proc.FDPath(int(socket.Fd())), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return r, err
	}
	defer conn.Close()
	r, err = c.readPod(ctx, cri.NewRuntimeServiceClient(conn))
	if err != nil {
		return r, fmt.Errorf("ask %s: %s", c.Socket, status.Convert(err).Message())
	}
	return r, nil
}

func (c Container) readPod(ctx context.Context, client cri.RuntimeServiceClient) (r Record, err error) {
	pods, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{Id: c.Sandbox}})
	if err != nil {
		return r, err
	} else if len(pods.GetItems()) != 1 {
		return r, errors.New("it does not know the pod")
	}
	pod := pods.GetItems()[0]
	r.addPod(pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), pod.GetAnnotations(), Annotation)
	r.addSlips("the label ", pod.GetLabels(), "")

	containers, err := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: c.Sandbox}})
	if err != nil {
		return r, err
	}
	r.Names = map[string]string{c.Sandbox: ""}
	wishesByVolume, volumes := map[string][]Wish{}, map[string]string{}
	for _, container := range containers.GetContainers() {
		spec, err := specOf(ctx, client, container.GetId())
		if status.Code(err) == codes.NotFound { // it has just been removed
			continue
		} else if err != nil {
			return r, err
		}
		volume := c.shmVolume(spec)
		if container.GetId() == c.ID {
			c.Volume = volume
		}
		wishesByVolume[volume] = append(wishesByVolume[volume], WishesIn(spec.Process.Env)...)
		r.Names[container.GetId()], volumes[container.GetId()] = shortened(container.GetMetadata().GetName()), volume
	}
	maps.DeleteFunc(r.Names, func(id, _ string) bool { return volumes[id] != c.Volume })
	r.Wishes = append(r.Wishes, wishesByVolume[c.Volume]...)
	r.Pod = &c
	return r, nil
}

func specOf(ctx context.Context, client cri.RuntimeServiceClient, id string) (specs.Spec, error) {
	reply, err := client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return specs.Spec{}, err
	}
	var info struct{ RuntimeSpec specs.Spec }
	if json.Unmarshal([]byte(reply.GetInfo()["info"]), &info) != nil || info.RuntimeSpec.Process == nil {
		return specs.Spec{}, errors.New("it does not tell a container's environment")
	}
	return info.RuntimeSpec, nil
}

// shmVolume returns what a container has as its /dev/shm, or "" if that is the pod's own.
func (c Container) shmVolume(spec specs.Spec) string {
	for _, m := range slices.Backward(spec.Mounts) {
		if strings.TrimSuffix(m.Destination, "/") == "/dev/shm" && !strings.Contains(m.Source, c.Sandbox) {
			return m.Source
		}
	}
	return ""
}
