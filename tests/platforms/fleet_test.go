//go:build platforms

package platforms_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// These steps of TestKubernetes follow docs/containers.md, from the chart to a new image.

const (
	chart       = "packaging/helm/shmgc-watch"
	watcherPods = "pods -n kube-system -l app=shmgc-watch"
	rollout     = "kubectl rollout status --timeout=3m -n kube-system daemonset shmgc-watch"
)

// image is the name that make image gives by default.
var image = "shmgc:" + strings.ReplaceAll(version.Version, "+", "-")

// upgrade returns a command that changes one value, and waits until the old pod is on its way out.
func upgrade(value string) *exec.Cmd {
	return Command(0, "sh", "-ec", "helm upgrade shmgc-watch "+chart+" -n kube-system --reset-then-reuse-values --set "+value+"; "+rollout)
}

func inWatcher(e *Env, command string) string {
	e.Helper()
	return kubectl(e, "exec -n kube-system daemonset/shmgc-watch -- "+command)
}

func chartIsInstalled(e *Env) {
	kubectl(e, "create --dry-run=server -f manifests/watch.yaml")
	e.Contains(e.Run("helm", "install", "shmgc-watch", chart, "-n", "kube-system", "--set", "image="+image,
		"--set", "options={grace=200ms,keep=spare*}"), "dry run")
	create(e, "kubernetes/busy.yaml")
	e.Await("the watcher answers", func() bool { return control.Ping(control.Everywhere) == nil })
	s := status(e, control.Everywhere)
	e.Equal("version, dry run", []any{s.Version, s.DryRun}, []any{version.Version, true})
	e.Contains(s.Options, "grace=200ms", "keep=spare*")
	e.Contains(readText(proc.Path(s.WorkerPID, "status")), "NoNewPrivs:\t1", "Seccomp:\t2")
	e.Equal("only= leaves the node's own alone", control.Ping(Shm) != nil, true)
}

// awaitWeb returns the first process of a container of web.yaml, while that waits for the test.
func awaitWeb(e *Env, namespace, container string) int {
	e.Helper()
	return awaitProcess(e, "^sh -ec .* "+namespace+"-"+container+"$")
}

func shmOf(pid int) string { return proc.Path(pid, "root/dev/shm") }

func tell(e *Env, pid int, word string) {
	e.Helper()
	e.Must(os.WriteFile(proc.Path(pid, "root/tmp/"+word), nil, 0o644))
}

// stage takes the new pods web-0 of these namespaces through their init containers.
func stage(e *Env, namespaces ...string) {
	e.Helper()
	for _, init := range []struct{ container, file, class string }{
		{"copy", "model", control.ClassPlain}, {"index", "index", control.ClassSegment}, {"load", "cache", control.ClassSegment},
	} {
		for _, namespace := range namespaces {
			pid := awaitWeb(e, namespace, init.container)
			awaitWatched(e, pid)
			tell(e, pid, "go")
			maker := place.Workload{Namespace: namespace, Pod: "web-0", Container: init.container}
			e.Await(init.file+" is known to be of "+maker.String(), func() bool {
				found := entry(shmOf(pid), init.file)
				return found.Workload == maker && found.Class == init.class
			})
			tell(e, pid, "done")
		}
	}
}

// serve lets the main container of a pod web-0 start.
func serve(e *Env, namespace string) tenant {
	e.Helper()
	tell(e, awaitWeb(e, namespace, "web"), "go")
	return awaitTenant(e, namespace+"-")
}

// segmentOf returns the name of the segment that a tenant has mapped.
func segmentOf(t tenant) string {
	_, rest, _ := strings.Cut(readText(proc.Path(t.pid, "maps")), Shm+"/")
	name, _, _ := strings.Cut(rest, "\n")
	return name
}

// crash kills a tenant whose segment is known to the watcher, and returns the name of that.
func crash(e *Env, t tenant) string {
	e.Helper()
	name := segmentOf(t)
	awaitSegment(e, t.shm(), name)
	kill(e, t.pid)
	return name
}

// startFiller returns the pod's first process once that has filled /dev/shm. On a
// busy machine the watcher may come later than the pod, and then another is started.
func startFiller(e *Env) tenant {
	for range 3 {
		create(e, "kubernetes/filler.yaml")
		filler := awaitTenant(e, "filler-")
		awaitWatched(e, filler.pid)
		if entry(filler.shm(), segmentOf(filler)).Maker != nil {
			return filler
		}
		e.Logf("the first segment of a pod was missed")
		kubectl(e, "delete pod filler")
	}
	e.Fatal("the watcher misses what a pod makes first")
	return tenant{}
}

func awaitEvent(e *Env, what string, workload place.Workload, name string) {
	e.Helper()
	e.Await(fmt.Sprintf("%s of %s in %s", what, name, workload), func() bool {
		for line := range strings.Lines(e.Run("shmgc", "events", "--all", "--json")) {
			var event control.Event
			e.Must(json.Unmarshal([]byte(line), &event))
			if event.Type == what && event.Exact() == name && event.Workload.Namespace == workload.Namespace && event.Workload.Pod == workload.Pod {
				return true
			}
		}
		return false
	})
}

func web(namespace string) place.Workload { return place.Workload{Namespace: namespace, Pod: "web-0"} }

func dryRunIsReviewed(e *Env) {
	for _, namespace := range []string{"blue", "green"} {
		kubectl(e, "create namespace "+namespace)
		create(e, "kubernetes/web.yaml", "-n", namespace)
	}
	leak := crash(e, startFiller(e))
	stage(e, "blue", "green")
	awaitEvent(e, control.EventCollect, web("blue"), "cache")
	awaitEvent(e, control.EventCollect, web("green"), "cache")
	serve(e, "green")
	awaitEvent(e, control.EventReopen, web("green"), "cache")
	awaitEvent(e, control.EventCollect, place.Workload{Namespace: "default", Pod: "filler"}, leak)
	e.Contains(inWatcher(e, "shmgc summary --all"), "green/web-0", "shmgc/watch", "keep=cache", "default/filler")
	e.Await("the filler's restart has no space", func() bool {
		logs, _ := filepath.Glob("/var/log/pods/default_filler_*/filler/*.log")
		return slices.ContainsFunc(logs, func(log string) bool { return strings.Contains(readText(log), "No space left on device") })
	})
}

func podIsAnnotated(e *Env) {
	kubectl(e, "delete pod -n green web-0")
	e.Sh("kubectl annotate --local -f kubernetes/web.yaml 'shmgc/watch=keep=cache*' -o yaml > annotated.yaml")
	create(e, "annotated.yaml", "-n", "green")
	stage(e, "green")
	serve(e, "green")
	e.Contains(inWatcher(e, "shmgc status --all --where green/web-0"), "keep=cache*", "shmgc/watch")
}

func watcherGoesLive(e *Env) {
	awaitReady(e, watcherPods) // or it would be deleted before its successor is there
	before := status(e, control.Everywhere)
	blue, green := shmOf(awaitWeb(e, "blue", "web")), awaitTenant(e, "green-")
	goLive := upgrade("dryRun=false")
	e.Background(goLive)

	awaitCollected(e, blue+"/cache")
	after := status(e, control.Everywhere)
	e.Equal("dry run, start", []bool{after.DryRun, after.Mounted.Equal(before.Mounted)}, []bool{false, true})
	e.Contains(after.Options, "grace=200ms", "keep=spare*")
	e.Contains(entry(blue, "model").Reason, "a plain file")
	e.Contains(entry(blue, "index").Reason, "not left by a crash")

	// The init containers do not run again, and the restart needs what they have staged.
	leak := crash(e, green)
	awaitCollected(e, shmOf(awaitWeb(e, "green", "web"))+"/"+leak)
	green = serve(e, "green")
	filler := awaitTenant(e, "filler-")
	unharmed(e, filler, green)
	e.Equal("the model", readText(green.shm()+"/model"), "weights\n")
	e.Equal("the size limit", sizeOf(e, filler.shm()), 64<<20)
	kubectl(e, "delete pod filler --wait=false")

	collectsForAnyUser(e, awaitProcess(e, "^sh -c .* busy$"), "/bin/actor")
	e.Must(goLive.Wait())
}

func imageIsRolledOut(e *Env) {
	missesNothing(e, awaitProcess(e, "^sh -c .* busy$"), "/bin/actor", upgrade("image=shmgc:next"))
	awaitField(e, watcherPods, ".items[*].status.containerStatuses[*].restartCount", "0") // of one pod
	s := status(e, control.Everywhere)
	e.Equal("version, dry run", []any{s.Version, s.DryRun}, []any{"next", false})
	e.Contains(entry(awaitTenant(e, "green-").shm(), "cache").Reason, "keep")
	e.Contains(scrape(e, "shmgc-watch", s.SupervisorPID, "/metrics"), `shmgc_collections_total{kind="file"}`, `namespace="blue"`, `namespace="green"`)
	e.Sh("kubectl delete pod busy --wait=false; kubectl delete pods --all-namespaces --field-selector metadata.name=web-0 --wait=false")
}
