// Package doctor finds out what a host gives shmgc. It changes nothing.
package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/daemon/supervisor"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/libc"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/sandbox"
)

// How a check turned out.
const (
	OK   = "ok"
	Warn = "warn" // shmgc works, with the limit that Meaning names
	Fail = "fail" // a mount cannot work until this is fixed
)

// Finding is the result of one check.
type Finding struct {
	Check   string `json:"check"`
	Status  string `json:"status"`
	Found   string `json:"found"`
	Meaning string `json:"meaning"`
	Fix     string `json:"fix,omitempty"`
	Command string `json:"command,omitempty"` // of the advice, for a shell

	leadsTo step // for the advice
}

// Examine runs every check, and ends with the advice. dir is where a mount is, or would be.
func Examine(dir string) []Finding {
	var all []Finding
	byName := map[string]Finding{}
	for _, c := range []struct {
		name string
		run  func() Finding
	}{
		{"kernel", kernel}, {"fuse", device}, {"passthrough", passthrough}, {"userns", userNamespaces}, {"shim", shim}, {"glibc", glibc},
		{"cgroup2", cgroups}, {"removeipc", removeIPC}, {"nofile", openFiles}, {"exitstatus", exitStatus},
		{"leases", leases}, {"selinux", seLinux}, {"engine", engine}, {"mount", func() Finding { return mount(dir) }},
	} {
		f := c.run()
		f.Check = c.name
		all, byName[c.name] = append(all, f), f
	}
	return append(all, advise(dir, byName))
}

func ok(found, meaning string) Finding { return Finding{Status: OK, Found: found, Meaning: meaning} }

func problem(status, found, meaning, fix string) Finding {
	return Finding{Status: status, Found: found, Meaning: meaning, Fix: fix}
}

func kernel() Finding {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name) // cannot fail
	release := unix.ByteSliceToString(name.Release[:])
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	switch version := major*1000 + minor; {
	case version < 5010:
		return problem(Fail, "Linux "+release, "It lacks system calls that shmgc needs.", "Use Linux 6.1 or later.")
	case version < 5014:
		return problem(Warn, "Linux "+release, "It has no FUSE passthrough, and is too old for shmgc watch.", "Use Linux 6.1 or later.")
	case version < 6001:
		return problem(Warn, "Linux "+release, "It is older than any that shmgc is tested on.", "Use Linux 6.1 or later.")
	case version < 6009:
		return problem(Warn, "Linux "+release, "It has no FUSE passthrough.", "Use Linux 6.9 or later.")
	}
	return ok("Linux "+release, "It is new enough for FUSE passthrough.")
}

func device() Finding {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	const meaning = "shmgc mount fails. shmgc run does without FUSE."
	switch {
	case errors.Is(err, unix.EACCES):
		return problem(Fail, "/dev/fuse: "+err.Error(), "For this user "+meaning, "Run as root, or chmod 666 /dev/fuse as most systems do.")
	case err != nil:
		return problem(Fail, "/dev/fuse: "+err.Error(), meaning, "Run modprobe fuse. Give a container the device: --device /dev/fuse.")
	}
	unix.Close(fd)
	return ok("/dev/fuse can be opened", "FUSE is available to this user.")
}

func passthrough() Finding {
	if err := register(); err != nil {
		return problem(Warn, "no file could be registered: "+err.Error(),
			"A mount by this user would use the cached path: pages exist twice, and large mappings are slower.",
			"Mount as root, outside any user namespace, on Linux 6.9 or later with CONFIG_FUSE_PASSTHROUGH.")
	}
	return ok("the kernel accepted a registration", "Mapped memory is the tmpfs's own, and as fast.")
}

// register registers a file with a FUSE connection that is mounted nowhere.
func register() error {
	dev, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/fuse: %w", err)
	}
	defer unix.Close(dev)
	mount, err := supervisor.NewFUSE(dev, nil, nil)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	slots, err := unix.MemfdCreate("shmgc-requests", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(slots)
	conn, err := fusedev.Open(dev, slots, fusedev.Features{Passthrough: true})
	if err == nil {
		_, err = conn.ProbePassthrough()
	}
	return err
}

func userNamespaces() Finding {
	if err := sandbox.ProbeUserNamespace(); err != nil {
		found, _, _ := strings.Cut(err.Error(), ";")
		return problem(Warn, found, "Only root can have a sandbox, or run shmgc demo. Others can use shmgc run --in-place, which needs no namespace.",
			"Check "+sandbox.UserNamespaceSettings+".")
	}
	return ok("a user namespace can be made and mounted in", "This user can use shmgc run without privileges.")
}

func shim() Finding {
	const without = "A plain user's shmgc run frees what the job leaks only when that ends, and --in-place collects nothing."
	path, err := sandbox.FindShim()
	if err != nil {
		return problem(Warn, err.Error(), without,
			"Put libshmgc.so beside shmgc or in its ../lib, as make install does.")
	}
	group, err := fanotify.NewUnprivilegedGroup()
	if err != nil {
		return problem(Warn, "fanotify: "+err.Error(), without,
			"It takes Linux 5.13, and a seccomp profile that allows fanotify.")
	}
	unix.Close(int(group))
	return ok("the shim is "+text.Escape(path), "A plain user's shmgc run preloads it, and collects while the job runs. "+
		"That leaves the files that a static binary or a Go program has opened.")
}

func glibc() Finding {
	if old := libc.TooOld(""); old != "" {
		return problem(Warn, "glibc "+old, "With shmgc mounted on /dev/shm, even under dry_run, its shm_open and sem_open fail with EACCES "+
			"for a plain user, and put root's files on another tmpfs.", "Do not mount shmgc on this host's /dev/shm. Use shmgc watch, or shmgc run, which gives such programs a plain tmpfs.")
	}
	if version := libc.Version(); version != "" {
		return ok("glibc "+version, "shm_open uses the mount. In a container it is the container's glibc that counts.")
	}
	return ok("no glibc", "Only glibc before 2.34 cannot use the mount.")
}

func cgroups() Finding {
	found := "cgroup v2 is not mounted"
	if unified, _ := proc.Hierarchies(); len(unified) > 0 {
		found = "cgroup v2 is mounted at " + text.Escape(unified[0].Mountpoint)
	}
	meaning := "holders=cgroup works."
	if own, _ := proc.ReadCgroups(os.Getpid()); own.Freezer != "" || own.Systemd != "" {
		found += ", and cgroup v1 is in use"
		meaning = "holders=cgroup works. A v1 cgroup holds until it is removed."
	}
	if warning := proc.UnitWarning(); warning != "" {
		cause, fix, _ := strings.Cut(warning, ". ")
		return problem(Warn, found, "W"+cause[1:]+". The default, holders=family, is not affected.", fix+".")
	}
	return ok(found, meaning)
}

func exitStatus() Finding {
	if proc.PidfdTellsStatus() {
		return ok("a pidfd tells how its process ended", "shmgc can tell a crash from an exit.")
	}
	connector, err := proc.OpenConnector(proc.Exits)
	if err != nil {
		return problem(Warn, "nothing tells how a process ended ("+err.Error()+")", control.UnknownEndCost,
			"Use Linux 6.15 or later, or mount as root in the host's pid, network and user namespaces.")
	}
	connector.Close()
	return ok("the proc connector tells how a process ended", "A mount can tell a crash from an exit. A plain user's shmgc run mostly cannot.")
}

func openFiles() Finding {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail
	found := fmt.Sprintf("the hard limit on open files is %d", limit.Max)
	if limit.Max < 16384 {
		return problem(Warn, found, "The daemon needs one for each process that it watches. Files of the processes beyond that are kept.",
			"Raise it before mounting (ulimit -Hn), or use the systemd unit.")
	}
	return ok(found, "The daemon needs one for each process that it watches.")
}

func mount(dir string) Finding {
	name := text.Escape(dir)
	place, err := mounts.At(dir)
	if err != nil {
		return problem(Fail, fmt.Sprintf("%s: %v", name, err), "There is nothing to mount on.", "Create the directory.")
	}
	isMount := place.Mount.FSType == control.FSType
	answer := make(chan error, 1)
	var status control.Status
	go func() {
		var err error
		if err = control.Ping(dir); err == nil {
			status, err = control.GetStatus(dir)
		}
		answer <- err
	}()
	select {
	case err = <-answer:
	case <-time.After(15 * time.Second):
		if !isMount {
			return problem(Warn, "the watcher of "+name+" does not answer", "Nothing is collected.", "See whether the shmgc processes are stopped or frozen.")
		}
		return problem(Fail, name+" does not answer", "Programs that use it are blocked.", "See whether the shmgc processes are stopped or frozen, and continue them.")
	}
	switch {
	case err != nil && !isMount:
		return ok(fmt.Sprintf("%s is on %s", name, text.Escape(place.Mount.FSType)), "shmgc is not mounted there; shmgc mount would do that.").then(anyEngine)
	case errors.Is(err, control.ErrDead):
		return problem(Fail, name+" is a dead shmgc mount", "Mappings live on, but every open fails. A covered tmpfs still has the files.",
			"Run shmgc mount "+name+" to replace it, and restart the containers that have it bound.").then(useMount)
	case err != nil:
		return problem(Fail, err.Error(), "The daemon could not be asked.", "See its log.")
	case len(status.Warnings) > 0:
		return problem(Warn, name+" is served, with a warning", text.Escape(status.Warnings[0]), "See shmgc status.").then(inspect)
	case !isMount:
		return ok(fmt.Sprintf("%s is watched by shmgc %s", name, status.Version), "Leaks there are collected.").then(inspect)
	case tmpfsInFstab(place.Path):
		return problem(Warn, name+" is served, and /etc/fstab has a tmpfs there", "mount -o remount,size=... "+name+" exits 0 and does nothing.",
			"Use shmgc mount -o remount,size=... "+name+".").then(inspect)
	}
	return ok(fmt.Sprintf("%s is served by shmgc %s", name, status.Version), "What dead processes leave there is collected.").then(inspect)
}
