//go:build platforms

package platforms_test

import (
	"fmt"
	"os"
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
		step{"without the watcher a pod keeps failing", podKeepsFailing},
		step{"with the watcher it recovers", podRecovers},
		step{"the watcher's pod is replaced", watcherPodIsReplaced},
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
func create(e *Env, file string) {
	e.Helper()
	e.Sh(`sed -E 's/^( *image: [a-z]+)( #.*)?$/\1:test/' ` + file + " | kubectl create -f -")
}

func startCluster(e *Env) {
	e.Run("./start-docker")
	e.Sh("for image in app sidecar idle; do docker tag $image $image:test; done")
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

// startFiller returns the pod's first process once it has filled /dev/shm.
func startFiller(e *Env, watched bool) tenant {
	create(e, "kubernetes/filler.yaml")
	gate := awaitProcess(e, "^sh -c until .* gate$")
	if watched {
		awaitWatched(e, gate)
	}
	e.Must(os.WriteFile(proc.Path(gate, "root/tmp/go"), nil, 0o644))
	return awaitTenant(e, "filler-")
}

func podKeepsFailing(e *Env) {
	kill(e, startFiller(e, false).pid)
	e.Await("the second restart has no space either", func() bool {
		logs, _ := filepath.Glob("/var/log/pods/default_filler_*/filler/*.log")
		for _, log := range logs {
			restart, _ := strconv.Atoi(strings.TrimSuffix(filepath.Base(log), ".log"))
			if restart >= 2 && strings.Contains(readText(log), "No space left on device") {
				return true
			}
		}
		return false
	})
	kubectl(e, "delete pod filler")
}

// checkDaemonSet runs the pod's liveness probe, and returns its metrics.
func checkDaemonSet(e *Env, name string, pid int) string {
	e.Helper()
	template := "get -n kube-system daemonset " + name + " -o jsonpath={.spec.template"
	probe := strings.Fields(kubectl(e, template+".spec.containers[0].livenessProbe.exec.command[*]}"))
	e.Contains(e.Run(append([]string{"nsenter", "--all", "--root", "--target", fmt.Sprint(pid)}, probe...)...), "supervisor")
	port := kubectl(e, template+`.metadata.annotations.prometheus\.io/port}`)
	return e.Run("nsenter", "--net", "--target", fmt.Sprint(pid), "busybox", "wget", "-qO-", "http://127.0.0.1:"+port+"/metrics")
}

func podRecovers(e *Env) {
	create(e, "packaging/kubernetes/watch.yaml")
	awaitReady(e, "pods -n kube-system -l app=shmgc-watch")
	e.Await("the watcher answers", func() bool { return control.Ping(control.Everywhere) == nil })
	filler := startFiller(e, true)
	for range 2 {
		e.Await("the segment is held", func() bool { return status(e, filler.shm()).Files.Held.Bytes >= 60<<20 })
		kill(e, filler.pid)
		filler = awaitTenant(e, "filler-")
	}
	awaitReady(e, "pods --field-selector metadata.name=filler")
	unharmed(e, filler)
	e.Equal("only= leaves the node's own alone", control.Ping(Shm) != nil, true)
	e.Equal("the size limit", sizeOf(e, filler.shm()), 64<<20)
	e.Contains(checkDaemonSet(e, "shmgc-watch", status(e, control.Everywhere).SupervisorPID), `shmgc_collections_total{kind="file"}`)
	kubectl(e, "delete pod filler")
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
	create(e, "packaging/kubernetes/pod.yaml") // first, so that it has to wait
	create(e, "packaging/kubernetes/daemonset.yaml")
	awaitReady(e, "pods -n kube-system -l app=shmgc")
	sidecar := awaitTenant(e, "sidecar")
	crashPod(e)
	unharmed(e, sidecar)
	e.Equal("warnings", status(e, nodeDir).Warnings, []string{})
	e.Contains(checkDaemonSet(e, "shmgc", status(e, nodeDir).SupervisorPID), "shmgc_holders")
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
	create(e, "packaging/kubernetes/pod.yaml")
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
