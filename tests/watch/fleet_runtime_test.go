package watch_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/control"
	. "shmgc/tests/harness"
)

// crash has the container's own process make segments and be killed, once the daemon has seen it.
func (c container) crash(names ...string) {
	for _, name := range names {
		c.Make(name, 4096)
	}
	watched(c.e)
	c.e.Must(unix.Kill(c.PID, unix.SIGKILL))
	c.e.Dead(c.PID)
}

func (p pod) has(name string) bool { return unix.Access(p.shm+"/"+name, unix.F_OK) == nil }

func (p pod) collected(name string) {
	p.runtime.e.Helper()
	p.runtime.e.Await(name+" is collected in "+p.name, func() bool { return !p.has(name) })
}

func TestFleetPodsHaveTheirNamesAndAnnotations(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		runtime := startContainerd(e)
		shop, blog := runtime.makePod("shop", "web-0", "keep=cache*"), runtime.makePod("blog", "web-0", "")
		tmpfs := shop.run("sidecar").awaitPolicy()
		e.Equal("place", tmpfs.Place, place.Place{Where: "web-0", Workload: place.Workload{Namespace: "shop", Pod: "web-0"}, Tmpfs: tmpfs.Tmpfs})
		e.Equal("wishes", tmpfs.Wishes, []control.Wish{{From: "the annotation shmgc/watch", Value: "keep=cache*"}})
		shop.run("app").crash("cache", "other")
		blog.run("app").crash("cache")
		blog.collected("cache")
		shop.collected("other")
		e.Kept()
		e.Equal("the cache stays", shop.has("cache"), true)
		e.KillWorker()
		var events []string
		for line := range strings.Lines(e.Run(Shmgc, "events", "--all", "--json")) {
			var event control.Event
			e.Must(json.Unmarshal([]byte(line), &event))
			events = append(events, event.Label()+" "+event.Name.Name)
		}
		e.Contains(strings.Join(events, "\n"), "shop/web-0/app other", "blog/web-0/app cache")
	})
}

func TestFleetContainerThatWasNeverSeenIsHeard(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		own := startContainerd(e).makePod("shop", "web", "")
		volume := own.withEmptyDir()
		own.create("init", "SHMGC_WATCH=keep=model")
		volume.create("other", "SHMGC_WATCH=collect=crashed")
		e.Equal("the pod's own", own.run("app").awaitPolicy().Options, "collect=dead,grace=50ms,keep=model")
		e.Equal("the volume", volume.run("app").awaitPolicy().Options, "collect=crashed,grace=50ms")
	})
}

func TestFleetPodLosesNothingWhileItsRuntimeIsAway(t *testing.T) {
	for how, leave := range map[string]func(*containerd) (comeBack func()){
		"slow": func(c *containerd) func() { c.mu.Lock(); return c.mu.Unlock },
		"gone": func(c *containerd) func() { c.server.Stop(); return c.serve },
	} {
		t.Run(how, func(t *testing.T) {
			Isolated(t, func(e *Env) {
				watchAll(e)
				runtime := startContainerd(e)
				known := runtime.makePod("shop", "known", "").run("app")
				late := runtime.makePod("shop", "late", "keep=cache")
				id := late.create("app")
				comeBack := leave(runtime)
				c := late.start(id)
				awaitUnwatched(e, "late", control.ReasonPolicyUnknown)
				for round := range 2 {
					c.keeps("cache" + strings.Repeat("2", round))
					known.leak("file")
					known.collected("file")
					e.KillWorker()
				}
				e.Equal("why it stays", c.entry("cache2").Reason, "its container's policy is not known yet")
				comeBack()
				c.collected("cache2")
				e.Equal("why the other does", c.entry("cache").Reason, "keep=cache")
			})
		})
	}
}

func TestFleetPodThatEndsUnheardIsLeftAlone(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		runtime := startContainerd(e)
		runtime.server.Stop()
		p := runtime.makePod("shop", "web", "")
		c := p.start(p.create("app"))
		e.Await("status names the cause", func() bool {
			return strings.Contains(awaitUnwatched(e, "web", control.ReasonPolicyUnknown), criSocket)
		})
		c.crash("file") // and so its monitor ends
		awaitUnwatched(e, "web", control.ReasonEnvironment)
		e.Kept()
		e.Equal("it stays", p.has("file"), true)
	})
}

func TestFleetFirstSegmentOfAPodIsCollected(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		own := startContainerd(e).makePod("shop", "web", "")
		for _, p := range []pod{own, own.withEmptyDir()} {
			e.AwaitText(e.Log, p.shm)
			var c container
			whileStopped(e, func() { // as if the container were faster
				c = p.start(p.create("app"))
				c.Do("ftruncate", c.Do("shm_open", "first", Exclusive, 0o600), 4096)
			})
			c.awaitPolicy()
			c.AwaitSegment("first")
			c.crash()
			p.collected("first")
		}
	})
}

func writeJSON(e *Env, name string, value any) {
	text, err := json.Marshal(value)
	e.Must(err)
	e.Must(os.MkdirAll(path.Dir(name), 0o755))
	e.Must(os.WriteFile(name, text, 0o644))
}

func TestFleetBundleOutweighsATitle(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Need("perl", "perl-base")
		id, sandbox, setup := idOf("container"), idOf("sandbox"), ownShm+"; exec "+titled
		spec := specs.Spec{Process: &specs.Process{Env: []string{"SHMGC_WATCH=keep=cache"}}}
		labels := map[string]string{"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "web", "io.kubernetes.sandbox.id": sandbox}
		conmon := func(bundle string) container {
			writeJSON(e, bundle+"/config.json", spec)
			return monitored(e, bundle, setup, "conmon", "-c", id, "-b", Scratch+"/"+bundle, "-n", "by-podman")
		}
		docker := func(bundle string, labels map[string]string) container {
			records := Scratch + "/" + bundle + "/containers/"
			spec.Mounts = []specs.Mount{{Destination: "/etc/hostname", Source: records + id + "/hostname"}}
			writeJSON(e, bundle+"/config.json", spec)
			writeJSON(e, records+id+"/config.v2.json", map[string]any{"Name": "/by-docker", "Config": map[string]any{"Labels": labels}})
			writeJSON(e, records+sandbox+"/config.v2.json", map[string]any{"Config": map[string]any{"Labels": map[string]string{"annotation.shmgc/watch": "keep=more"}}})
			e.Must(os.Chdir(bundle))
			defer func() { e.Must(os.Chdir(Scratch)) }()
			return monitored(e, bundle, setup, "containerd-shim-runc-v2", "-namespace", "moby", "-id", id)
		}
		containers := []container{conmon("podman"), docker("docker", nil), docker("cri-dockerd", labels)}
		labels["shmgc/watch"] = "keep=more"
		spec.Annotations, spec.Mounts = labels, nil
		containers = append(containers, conmon("cri-o"))
		watchAll(e)
		var found []string
		for _, c := range containers {
			tmpfs := c.awaitPolicy()
			found = append(found, fmt.Sprint(tmpfs.Label(), " ", strings.TrimPrefix(tmpfs.Options, "collect=dead,grace=50ms,")))
			c.leak("other")
			c.collected("other")
		}
		e.Equal("found", found, []string{"by-podman keep=cache", "by-docker keep=cache", "shop/web keep=cache,keep=more", "shop/web keep=cache,keep=more"})
	})
}

func TestFleetWithoutItsBundleAContainerIsAskedItself(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Need("perl", "perl-base")
		intact := monitored(e, "intact", ownShm, "conmon", "-c", "1", "-b", "/nowhere")
		titled := monitored(e, "titled", ownShm+"; exec "+titled, "conmon", "-c", "2", "-b", "/nowhere")
		watchAll(e)
		intact.leak("file")
		intact.collected("file")
		titled.keeps("file")
	})
}

func TestFleetWishForSysVOutlastsAContainerWithAVolume(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "opt_in")
		own := startContainerd(e).makePod("shop", "db", "")
		pause, volume := own.run("pause"), own.withEmptyDir()
		app := volume.startWith(volume.create("app", "SHMGC_WATCH=keep=sysv:0x1234"), fmt.Sprint("exec nsenter --ipc -t ", pause.PID, " ", ActorProgram))
		app.awaitPolicy()
		var leaked int
		e.Await("a segment is tracked", func() bool { // those from before the first scan are kept
			leaked = app.Do("shmget", 0, 4096, unix.IPC_CREAT|0o600)
			var entries []control.Entry
			e.JSON(0, &entries, "ls", "--all")
			return slices.ContainsFunc(entries, func(one control.Entry) bool {
				return strings.HasPrefix(one.Name.Name, Segment(leaked)+"@") && one.State == control.StateHeld
			})
		})
		kept := app.Do("shmget", 0x1234, 4096, unix.IPC_CREAT|0o600)
		listing := func() string { return e.Run(Shmgc, "ls", "--all") }
		e.AwaitText(listing, "keep=sysv:0x00001234")
		app.crash()
		e.AwaitText(func() string { return e.Run(Shmgc, "events", "--all") }, Segment(leaked)+"@")
		e.Run(Shmgc, "reload", "--all") // whose worker has not seen the container
		e.Contains(listing(), "keep=sysv:0x00001234")
		pause.Do("shmat", kept)
	})
}

func TestFleetInitContainerThatEndsUnseenIsHeardInTime(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		p := startContainerd(e).makePod("shop", "db", "")
		pause, volume := p.run("pause"), p.withEmptyDir()
		e.AwaitText(e.Log, volume.shm)
		whileStopped(e, func() {
			for _, p := range []pod{p, volume} {
				p.startWith(p.create("init", "SHMGC_WATCH=keep=model"), "echo >/dev/shm/staged").Exit()
			}
		})
		pause.leak("model")
		pause.leak("other")
		pause.collected("other")
		e.Equal("why it stays", pause.entry("model").Reason, "keep=model")
		awaitUnwatched(e, volume.shm, control.ReasonPolicyUnknown)

		p.runtime.server.Stop()
		whileStopped(e, func() { e.Run("touch", p.shm+"/again") })
		pause.leak("later")
		e.Contains(awaitUnwatched(e, "db", control.ReasonPolicyUnknown), criSocket)
		p.runtime.serve()
		pause.collected("later")
	})
}

func TestFleetVisitorFromAnotherPodCanOnlyKeepMore(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		runtime := startContainerd(e)
		db, tools := runtime.makePod("shop", "db", ""), runtime.makePod("ops", "tools", "scratch=*,grace=0,keep=backup")
		app := db.run("app")
		tools.shm = db.shm
		tools.run("agent")
		e.Equal("options", app.awaitPolicy().Options, "collect=dead,grace=50ms,keep=backup")
	})
}

func TestFleetContainerInNoPodHasItsBundleRead(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		writeJSON(e, "config.json", specs.Spec{Process: &specs.Process{}, Annotations: map[string]string{"shmgc/watch": "keep=cache", "nerdctl/name": "debug"}})
		tmpfs := monitored(e, "bare", ownShm, "containerd-shim-runc-v2", "-namespace", "k8s.io", "-id", "1", "-address", criSocket).awaitPolicy()
		e.Equal("its name and options", tmpfs.Label()+" "+tmpfs.Options, "debug collect=dead,grace=50ms,keep=cache")
	})
}

func TestFleetSlipsInNamingKeepAPodsFiles(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "except=blog/*,except=shop/db/app")
		runtime := startContainerd(e)
		pods := []pod{runtime.makePod("shop", "domain", ""), runtime.makePod("shop", "label", ""), runtime.makePod("blog", "web", ""), runtime.makePod("shop", "db", "")}
		runtime.pods[0].Annotations = map[string]string{"shmgc.io/watch": "keep=cache"}
		runtime.pods[1].Labels = map[string]string{"shmgc/watch": "off"}
		var reasons []string
		for _, p := range pods {
			c := p.run("app")
			c.keeps("cache")
			reasons = append(reasons, c.entry("cache").Reason)
		}
		e.Equal("reasons", reasons, []string{
			"it has the annotation shmgc.io/watch=keep=cache, which counts as off: write SHMGC_WATCH, or the annotation shmgc/watch",
			"it has the label shmgc/watch=off, which counts as off: write SHMGC_WATCH, or the annotation shmgc/watch",
			"except= leaves out its name",
			"except= leaves out its name",
		})
	})
}

func TestFleetPodWithAVolumeIsListedOnce(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e)
		p := startContainerd(e).makePod("shop", "web", "")
		p.withEmptyDir().run("app")
		p.start(p.id).awaitPolicy() // its sandbox
		e.Equal("watched", watched(e), []string{"host", "web"})
		p.run("sidecar")
		e.Equal("with a container in its own too", watched(e), []string{"host", "web", "web"})
	})
}

func TestFleetPodInTheHostsIPCNamespaceCannotLoosenIt(t *testing.T) {
	Isolated(t, func(e *Env) {
		watchAll(e, "opt_in")
		p := startContainerd(e).makePod("ml", "trainer", "on").withEmptyDir()
		p.startWith(p.create("app"), "exec nsenter --ipc -t 1 "+ActorProgram).awaitPolicy()
		e.Run(Shmgc, "reload", "--all") // whose worker has looked at everybody
		segment := Segment(e.Actor().Do("shmget", 0, 4096, unix.IPC_CREAT|0o600))
		var entries []control.Entry
		e.JSON(0, &entries, "ls", "--all")
		e.Equal("what is listed", entries[0].Name.Name, segment)
		e.Contains(entries[0].Reason, "has not opted in")
	})
}
