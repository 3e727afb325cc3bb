//go:build platforms

package platforms_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	. "shmgc/tests/harness"
)

// Each of these settings names a service tenant-SETTING that has it. All but the first give a mount namespace.
var sandboxes = []string{"NoNewPrivileges", "PrivateDevices", "PrivateTmp", "ProtectSystem", "DynamicUser"}

const (
	units       = "shmgc.service shmgc@app.service shmgc-watch.service"
	instanceDir = "/run/shmgc/app"
	pinned      = "pinned"
)

// host is what the steps of TestSystemd pass on.
type host struct {
	tenants map[string]tenant
}

func TestSystemd(t *testing.T) {
	t.Parallel()
	prepare := "echo SHMGC_OPTIONS=collect=crashed,metrics=9477 > /etc/default/shmgc; systemctl enable " + units
	for _, setting := range sandboxes {
		prepare += fmt.Sprintf(`
			printf '[Service]\nExecStart=/test/tenant %s 1\n%[1]s=yes\n[Install]\nWantedBy=multi-user.target' > /etc/systemd/system/tenant-%[1]s.service
			systemctl enable tenant-%[1]s`, setting)
	}
	for _, kind := range []string{vm, box} {
		t.Run(kind, func(t *testing.T) {
			h := host{tenants: map[string]tenant{}}
			steps := []step{
				{"boot", h.booted},
				{"reload", h.reload},
				{"refused reload", h.refusedReload},
				{"restart", h.restart},
				{"watcher restarts", watcherRestarts},
				{"killed supervisor", h.killedSupervisor},
				{"stop", h.stop},
				{"upgrade", func(e *Env) { h.upgrade(e, "dpkg --force-confold -i next.deb") }},
				{"purge", func(e *Env) { h.remove(e, "dpkg --purge shmgc") }},
				{"stand-ins leave", h.standInsLeave},
			}
			if kind == box { // emulated, these take minutes and show nothing more
				steps = append(steps,
					step{"rpm", h.installRPM},
					step{"the confined watcher", confinedWatcherWorks},
					step{"misread defaults", h.misreadDefaults},
					step{"rpm upgrade", func(e *Env) { h.upgrade(e, "rpm -U --nodeps next.rpm") }},
					step{"rpm removal", func(e *Env) { h.remove(e, "rpm -e shmgc") }})
			}
			boot(t, kind, prepare, append(steps, step{"shutdown", leaveStandIn})...)
		})
	}
}

func (h host) findTenants(e *Env) {
	for _, name := range sandboxes {
		h.tenants[name] = awaitTenant(e, name)
	}
}

func (h host) unharmed(e *Env) {
	e.Helper()
	var all []tenant
	for _, t := range h.tenants {
		all = append(all, t)
	}
	unharmed(e, all...)
}

// crash kills a service. It can start again only if the daemon knew who held its segment.
func (h host) crash(e *Env, name string) {
	e.Helper()
	kill(e, h.tenants[name].pid)
	e.Run("systemctl", "restart", "tenant-"+name)
	h.tenants[name] = awaitTenant(e, name)
}

// remembers shows that holders and the pin are known, and that the pin is obeyed.
func (h host) remembers(e *Env) {
	e.Helper()
	h.unharmed(e)
	for name, t := range h.tenants {
		holders := entry(Shm, name).Holders
		if len(holders) != 1 || holders[0].PID != t.pid {
			e.Fatalf("the holders of %s are %+v, and not process %d", name, holders, t.pid)
		}
	}
	h.crash(e, "PrivateDevices")
	h.crash(e, "PrivateTmp")
	e.Contains(entry(Shm, pinned).Reason, "pinned")
	e.Contains(e.Run("busybox", "wget", "-qO-", "http://127.0.0.1:9477/metrics"), "shmgc_holders")
}

func (h host) booted(e *Env) {
	h.findTenants(e)
	e.Equal("units", e.Sh("systemctl is-active "+units), "active\nactive\nactive\n")
	e.Equal("failed units", e.Run("systemctl", "--failed", "--no-legend"), "")
	e.Equal("filesystems", []string{e.FSType(Shm), e.FSType(instanceDir)}, []string{"fuse.shmgc", "fuse.shmgc"})
	e.Contains(e.Run("systemctl", "show", "-P", "Before", "shmgc@app"), "docker.service", "containerd.service", "kubelet.service")
	if machine == vm { // a box may not lower the score
		s := status(e, Shm)
		for _, pid := range []int{s.SupervisorPID, s.WorkerPID} {
			e.Equal("the OOM score", readText(proc.Path(pid, "oom_score_adj")), "-1000\n")
		}
		e.Equal("the watcher has the process feed", status(e, control.Everywhere).ProcessFeed, true)
	}

	maker := e.Start(Command(0, "/test/actor"))
	maker.Make(pinned, 4096)
	e.Run("shmgc", "pin", Path(pinned))
	maker.Kill()
	h.remembers(e)
}

func setOptions(e *Env, mount, instance, watch string) {
	e.Must(os.WriteFile("/etc/default/shmgc", []byte("SHMGC_OPTIONS=metrics=9477,"+mount+"\nSHMGC_WATCH_OPTIONS="+watch+"\n"), 0o644))
	e.Must(os.WriteFile("/etc/default/shmgc@app", []byte("SHMGC_OPTIONS="+instance+"\n"), 0o644))
}

// The directories that units stand for.
var served = []string{Shm, instanceDir, control.Everywhere}

func (h host) reload(e *Env) {
	worker := status(e, Shm).WorkerPID
	setOptions(e, "grace=11s", "grace=12s", "grace=13s")
	e.Sh("systemctl reload " + units)
	for i, dir := range served {
		e.Contains(status(e, dir).Options, fmt.Sprintf("grace=%ds", 11+i))
	}
	e.Equal("collect=crashed is left", strings.Contains(status(e, Shm).Options, "collect=crashed"), false)
	e.Equal("the worker is new", status(e, Shm).WorkerPID != worker, true)

	setOptions(e, "collect=crashed", "", "")
	e.Sh("systemctl reload " + units)
	for _, dir := range served {
		e.Contains(status(e, dir).Options, "grace=2s")
	}
	h.remembers(e)
}

func (h host) refusedReload(e *Env) {
	options := status(e, Shm).Options
	for _, bad := range []string{"grace=soon", "passthrough=off"} {
		setOptions(e, "collect=crashed,"+bad, "", "")
		e.Fails(Command(0, "systemctl", "reload", "shmgc"), 1)
		name, _, _ := strings.Cut(bad, "=")
		e.AwaitText(func() string { return e.Run("journalctl", "-o", "cat", "-t", "shmgc", "-n", "5") }, name)
		e.Equal("the options", status(e, Shm).Options, options)
	}
	setOptions(e, "collect=crashed", "", "")

	// A program that can ask for the upgrade, and cannot serve.
	e.Sh(`cp /usr/bin/shmgc /usr/bin/shmgc.real
		printf '#!/bin/sh\ncase $1 in reload | __check-defaults) exec /usr/bin/shmgc.real "$@"; esac; exit 1\n' | install /dev/stdin /usr/bin/shmgc`)
	for unit := range strings.FieldsSeq(units) {
		e.Fails(Command(0, "systemctl", "reload", unit), 1)
	}
	e.Sh("mv /usr/bin/shmgc.real /usr/bin/shmgc")
	e.Equal("units", e.Sh("systemctl is-active "+units), "active\nactive\nactive\n")
	h.unharmed(e)
}

// mountCounts returns how many mounts the host and each tenant have.
func (h host) mountCounts() map[string]int {
	count := func(pid int) int {
		table := readText(proc.Path(pid, "mountinfo"))
		return strings.Count(table, " /dev/shm ") + strings.Count(table, " "+instanceDir+" ")
	}
	counts := map[string]int{"host": count(1)}
	for name, t := range h.tenants {
		counts[name] = count(t.pid)
	}
	return counts
}

func (h host) restart(e *Env) {
	before := h.mountCounts()
	for range 3 {
		e.Sh("systemctl restart " + units)
		h.unharmed(e)
	}
	e.Equal("mounts", h.mountCounts(), before)
	h.remembers(e)
}

func (h host) killedSupervisor(e *Env) {
	before, supervisor := h.mountCounts(), status(e, Shm).SupervisorPID
	kill(e, supervisor)
	e.Await("systemd has started another supervisor", func() bool {
		s, err := control.GetStatus(Shm)
		return err == nil && s.SupervisorPID != supervisor &&
			e.Run("systemctl", "show", "-p", "MainPID,ActiveState", "shmgc") == fmt.Sprintf("MainPID=%d\nActiveState=active\n", s.SupervisorPID)
	})
	e.Equal("mounts", h.mountCounts(), before)
	h.remembers(e)
}

func (h host) stop(e *Env) {
	e.Sh("systemctl stop " + units)
	e.Equal("failed units", e.Run("systemctl", "--failed", "--no-legend"), "")
	e.Equal("filesystems", []string{e.FSType(Shm), e.FSType(instanceDir)}, []string{"tmpfs", "tmpfs"})
	h.unharmed(e)
	// The unmount reaches every service but the one that has a bind mount of its own.
	for name, t := range h.tenants {
		e.Equal(name+" still has the mount", strings.Contains(readText(proc.Path(t.pid, "mountinfo")), "fuse.shmgc"), name == "PrivateDevices")
	}
	e.Sh("systemctl start " + units)
	h.remembers(e)
}

func (h host) upgrade(e *Env, command string) {
	e.Run("shmgc", "mount", "-o", "remount,keep=precious")
	var before []control.Status
	for _, dir := range served {
		before = append(before, status(e, dir))
	}
	e.Sh(command)
	for i, dir := range served {
		after := status(e, dir)
		e.Equal("versions", []string{before[i].Version, after.Version}, []string{version.Version, "next"})
		e.Equal("the supervisor", after.SupervisorPID, before[i].SupervisorPID)
		e.Equal("the options", after.Options, before[i].Options)
	}
	e.Equal("units", e.Sh("systemctl is-enabled "+units), "enabled\nenabled\nenabled\n")
	h.unharmed(e)
	h.crash(e, "PrivateDevices")
}

func (h host) remove(e *Env, command string) {
	e.Sh(command)
	e.Equal("units", e.Run("systemctl", "list-units", "--no-legend", "shmgc*"), "")
	e.Equal("files left", e.Sh("find /etc/systemd /usr/lib/systemd /usr/bin /usr/sbin -name '*shmgc*'"), "")
	e.Equal("filesystems", []string{e.FSType(Shm), e.FSType(instanceDir)}, []string{"tmpfs", "tmpfs"})
	h.unharmed(e)
}

func (h host) standInsLeave(e *Env) {
	e.Run("systemctl", "stop", "tenant-*")
	e.Equal("failed units", e.Run("systemctl", "--failed", "--no-legend"), "")
	awaitNoDaemon(e)
}

func (h host) installRPM(e *Env) {
	e.Sh("rpm -i --nodeps shmgc.rpm")
	e.Equal("after installing", e.FSType(Shm), "tmpfs")
	e.Sh("systemctl enable --now " + units + "; systemctl start tenant-" + strings.Join(sandboxes, " tenant-"))
	h.findTenants(e)
}

// leaveStandIn leaves the mount to a process that no service stops. The host checks the shutdown.
func leaveStandIn(e *Env) {
	e.Sh(`dpkg -i shmgc.deb; systemctl start ` + units + `
		systemd-run --quiet -p Type=exec -p DefaultDependencies=no -p PrivateDevices=yes /test/tenant last 1`)
	unharmed(e, awaitTenant(e, "last"))
}
