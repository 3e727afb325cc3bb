//go:build platforms

package platforms_test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

const nodeDir = "/run/shmgc/shm"

func TestKubernetes(t *testing.T) {
	boot(t, box, "mkdir /root/.kube; cp /test/kubernetes/kubeconfig /root/.kube/config",
		step{"start", startCluster},
		step{"the chart is installed", chartIsInstalled},
		step{"a dry run is reviewed", dryRunIsReviewed},
		step{"one pod is annotated", podIsAnnotated},
		step{"it goes live", watcherGoesLive},
		step{"a new image is rolled out", imageIsRolledOut},
		step{"mount", podsShareTheMount},
		step{"an init container's file stays", stagedFileStays},
		step{"the daemon's pod is replaced", daemonPodIsReplaced},
		step{"the supervisor is killed", supervisorInPodIsKilled},
		step{"both processes are killed", wholeDaemonIsKilled},
		step{"the DaemonSet is deleted", daemonSetIsDeleted})
}

func kubectl(e *Env, args string) string {
	e.Helper()
	return e.Run(append([]string{"kubectl"}, strings.Fields(args)...)...)
}

// awaitField waits until a field of some objects has a value. They need not exist yet.
func awaitField(e *Env, objects, field, want string) {
	e.Helper()
	e.Await(fmt.Sprintf("%s of %s is %s", field, objects, want), func() bool {
		return e.Try(Command(0, "sh", "-c", "sleep 0.3; kubectl get "+objects+" -o 'jsonpath={"+field+"}'")).Out == want
	})
}

const readiness = `.items[*].status.conditions[?(@.type=="Ready")].status`

func awaitReady(e *Env, objects string) {
	e.Helper()
	awaitField(e, objects, readiness, "True")
}

// create adds the objects of a file. No registry is there, so pods use the images that the node has.
func create(e *Env, file string, flags ...string) {
	e.Helper()
	e.Sh(`sed -E 's/^( *image: [a-z]+)( #.*)?$/\1:test/' ` + file + " | kubectl create -f - " + strings.Join(flags, " "))
}

func startCluster(e *Env) {
	e.Run("./start-docker")
	e.Sh("for image in app sidecar idle; do docker tag $image $image:test; done")
	e.Sh("dpkg-deb -x next.deb next; docker build -q -t shmgc:next -f packaging/kubernetes/Containerfile next/usr")
	e.Run("timeout", "5m", "kubernetes/start")
	awaitReady(e, "nodes")
}

// awaitProcess waits for a process whose command line matches a pattern.
func awaitProcess(e *Env, pattern string) (pid int) {
	e.Helper()
	e.Await("the pod has started", func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(e.Try(Command(0, "pgrep", "--oldest", "--full", pattern)).Out))
		return pid > 0
	})
	return pid
}

// scrape fetches a page from the port that a DaemonSet's annotation names. pid is one of its processes.
func scrape(e *Env, name string, pid int, path string) string {
	e.Helper()
	port := kubectl(e, "get -n kube-system daemonset "+name+` -o jsonpath={.spec.template.metadata.annotations.prometheus\.io/port}`)
	return e.Run("nsenter", "--net", "--target", fmt.Sprint(pid), "busybox", "wget", "-qO-", "http://127.0.0.1:"+port+path)
}

// awaitNewDaemon waits until a pod's daemon serves, with another supervisor than old. A stand-in will not do.
func awaitNewDaemon(e *Env, old int) {
	e.Helper()
	e.Await("a new daemon serves", func() bool {
		s, err := control.GetStatus(nodeDir)
		return err == nil && s.SupervisorPID != old && strings.Contains(readText(proc.Path(s.SupervisorPID, "cmdline")), "--foreground")
	})
}

func podsShareTheMount(e *Env) {
	create(e, "manifests/pod.yaml") // first, so that it has to wait
	create(e, "manifests/daemonset.yaml")
	awaitReady(e, "pods -n kube-system -l app=shmgc")
	sidecar := awaitTenant(e, "sidecar")
	crashPod(e)
	unharmed(e, sidecar)
	e.Equal("warnings", status(e, nodeDir).Warnings, []string{})
	probe := kubectl(e, "get -n kube-system daemonset shmgc -o jsonpath={.spec.template.spec.containers[0].livenessProbe.exec.command[*]}")
	e.Contains(kubectl(e, "exec -n kube-system daemonset/shmgc -- "+probe), "supervisor")
	e.Contains(scrape(e, "shmgc", status(e, nodeDir).SupervisorPID, "/metrics"), "shmgc_holders")
}

func stagedFileStays(e *Env) {
	create(e, "kubernetes/staged.yaml")
	app := awaitTenant(e, "staged-")
	// A segment whose holder dies later than cp has had its grace later, too.
	segments, _ := filepath.Glob(nodeDir + "/staged/staged-*[0-9]")
	e.Equal("segments", len(segments), 1)
	e.Await("the next start gets another name", func() bool { return app.round() > 6 })
	kill(e, app.pid)
	awaitCollected(e, segments[0])
	e.Equal("the state of the staged file", entry(nodeDir, "staged/model").State, control.StateKept)
	e.Run("cmp", "/test/tenant", awaitTenant(e, "staged-").shm()+"/model")
	kubectl(e, "delete pod staged")
}

// crashPod kills the pod's app, which needs the name of its segment again.
func crashPod(e *Env) {
	e.Helper()
	kill(e, awaitTenant(e, "app").pid)
	unharmed(e, awaitTenant(e, "app"))
}

// underRunningPod ends the daemon in some way, and shows that the pod never notices.
func underRunningPod(e *Env, end func(supervisor int)) {
	app, sidecar := awaitTenant(e, "app"), awaitTenant(e, "sidecar")
	supervisor := status(e, nodeDir).SupervisorPID
	end(supervisor)
	awaitNewDaemon(e, supervisor)
	unharmed(e, app, sidecar)
	crashPod(e)
	unharmed(e, sidecar)
}

func daemonPodIsReplaced(e *Env) {
	underRunningPod(e, func(int) { kubectl(e, "rollout restart -n kube-system daemonset shmgc") })
}

func supervisorInPodIsKilled(e *Env) {
	underRunningPod(e, func(supervisor int) { kill(e, supervisor) })
}

func wholeDaemonIsKilled(e *Env) {
	app := awaitTenant(e, "app")
	s := status(e, nodeDir)
	e.Stop(s.WorkerPID) // or it would start a stand-in
	kill(e, s.SupervisorPID, s.WorkerPID)
	awaitNewDaemon(e, s.SupervisorPID)
	e.Dead(app.pid) // its connection is lost

	kubectl(e, "delete pod app")
	create(e, "manifests/pod.yaml")
	crashPod(e)
}

func daemonSetIsDeleted(e *Env) {
	app, sidecar := awaitTenant(e, "app"), awaitTenant(e, "sidecar")
	kubectl(e, "delete -n kube-system daemonsets --all")
	kubectl(e, "delete -n kube-system pods --all") // no controller here does that
	unharmed(e, app, sidecar)
	kubectl(e, "delete pod app")
	awaitNoDaemon(e)
}
