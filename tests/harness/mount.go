package harness

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/sysv"
)

// LogFile is where a mount logs.
const LogFile = "/run/shmgc.log"

// Quick is a grace that keeps tests short.
const Quick = "grace=50ms"

// Mount mounts shmgc on /dev/shm, in the way that the test is run for.
func (e *Env) Mount(options ...string) {
	e.Helper()
	switch e.Way {
	case Watch:
		e.Watch(Shm, append([]string{"collect=dead"}, options...)...)
		return
	case Job:
		e.mountAsJob(options)
		return
	}
	options = append(options, "log="+LogFile)
	if e.Way == Cached {
		options = append(options, "passthrough=off")
	}
	e.Run(Shmgc, "mount", "-o", strings.Join(options, ","))
	if want := e.Way != Cached && HasPassthrough(); e.Status().Passthrough != want {
		e.Fatalf("passthrough is not %v", want)
	}
	e.checkLogAtEnd()
}

// Watch starts shmgc watch for a directory, or "--all".
func (e *Env) Watch(what string, options ...string) {
	e.Helper()
	if err := fanotify.Probe(); err != nil {
		e.Lacks("root outside any user namespace: " + err.Error())
	}
	if what == "--all" && !HasOwnPIDs() && os.Getenv(vmVar) == "" {
		e.Fatal("watch --all would see the machine's processes")
	}
	e.Run(Shmgc, "watch", what, "-o", strings.Join(append(options, "log="+LogFile), ","))
	e.Way = Watch
	e.checkLogAtEnd()
}

// HasOwnPIDs reports whether the test has a pid namespace of its own.
func HasOwnPIDs() bool { return Inside() && os.Getppid() == 1 }

// Remount changes the options of the daemon.
func (e *Env) Remount(options string) {
	e.Helper()
	command := "mount"
	if e.HasWatcher() {
		command = "watch"
	}
	e.Run(Shmgc, command, "-o", "remount,"+options)
}

func (e *Env) checkLogAtEnd() {
	if e.checksLog {
		return
	}
	e.checksLog = true
	e.Cleanup(func() {
		log := e.Log()
		if strings.Contains(log, "panic") || strings.Contains(log, "DATA RACE") || strings.Contains(log, "fatal error") {
			e.Errorf("the daemon crashed:\n%s", log[max(len(log)-20000, 0):])
		} else if e.Failed() {
			e.Logf("the daemon's log ends:\n%s", log[max(len(log)-3000, 0):])
		}
	})
}

// HasPassthrough reports whether this kernel should grant passthrough here.
func HasPassthrough() bool {
	var major, minor int
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	_, _ = fmt.Sscanf(string(release), "%d.%d", &major, &minor)
	ids, _ := os.ReadFile("/proc/self/uid_map")
	return major*1000+minor >= 6009 && strings.Contains(string(ids), "4294967295")
}

// Log returns the daemon's log.
func (e *Env) Log() string {
	log, _ := os.ReadFile(LogFile)
	return string(log)
}

// Status describes the mount.
func (e *Env) Status() control.Status {
	e.Helper()
	status, err := control.GetStatus(Shm)
	e.Must(err)
	return status
}

// Entry returns what ls says of a name.
func (e *Env) Entry(name string) control.Entry {
	e.Helper()
	entries, err := control.List(Shm)
	e.Must(err)
	for _, entry := range entries {
		if entry.Exact() == name {
			return entry
		}
	}
	e.Fatalf("ls does not show %s: %+v", name, entries)
	return control.Entry{}
}

// Events returns the events of one type.
func (e *Env) Events(what string) (found []control.Event) {
	e.Helper()
	events, _, err := control.Events(Shm, 0)
	e.Must(err)
	for _, event := range events {
		if event.Type == what {
			found = append(found, event)
		}
	}
	return found
}

// KillWorker kills the worker, and returns once another serves.
func (e *Env) KillWorker() {
	e.Helper()
	old := e.Status().WorkerPID
	e.Must(unix.Kill(old, unix.SIGKILL))
	e.Await("another worker serves", func() bool { return e.Status().WorkerPID != old })
}

// FSType returns the type of what is mounted at dir.
func (e *Env) FSType(dir string) string {
	e.Helper()
	place, err := mounts.At(dir)
	e.Must(err)
	return place.Mount.FSType
}

// Path returns the path of a name in /dev/shm.
func Path(name string) string { return Shm + "/" + name }

// Names lists /dev/shm.
func (e *Env) Names() (names []string) {
	e.Helper()
	entries, err := os.ReadDir(Shm)
	e.Must(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Segment returns the name of a segment.
func Segment(id int) string { return fmt.Sprint("sysv:", id) }

// Segments lists this namespace's segments.
func (e *Env) Segments() []sysv.Info {
	e.Helper()
	all, err := sysv.All()
	e.Must(err)
	return all
}

// Exists asks the kernel about a name in /dev/shm, or a Segment. Asking makes nobody a holder.
func Exists(name string) bool {
	if digits, ok := strings.CutPrefix(name, "sysv:"); ok {
		id, _ := strconv.Atoi(digits)
		_, err := sysv.Stat(id)
		return err == nil
	}
	return unix.Lstat(Path(name), new(unix.Stat_t)) == nil
}

// Collected waits until each name is gone.
func (e *Env) Collected(names ...string) {
	e.Helper()
	for _, name := range names {
		e.Await(name+" is collected", func() bool { return !Exists(name) })
	}
	if e.HasWatcher() {
		e.Await("no name is set aside", func() bool {
			return !slices.ContainsFunc(e.Names(), func(name string) bool { return strings.HasPrefix(name, ".shmgc-removing-") })
		})
	}
}

// Empty waits until there is no file and no segment.
func (e *Env) Empty() {
	e.Helper()
	e.Await("nothing is left", func() bool { return len(e.Names())+len(e.Segments()) == 0 })
}

// Kept shows that each name outlasts the collector. Two files are leaked and
// collected in turn, so any orphan of this moment has had its grace twice.
func (e *Env) Kept(names ...string) {
	e.Helper()
	for range 2 {
		e.Leak("canary")
		e.Collected("canary")
	}
	for _, name := range names {
		if !Exists(name) {
			e.Fatalf("%s was removed", name)
		}
	}
}

// Leak has a process make segments of these names, and kills it.
func (e *Env) Leak(names ...string) {
	e.Helper()
	a := e.Actor()
	for _, name := range names {
		a.Make(name, 4096)
	}
	a.Kill()
}

// Daemons returns the pids of the shmgc processes in this test's namespace.
func Daemons() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		exe, _ := os.Readlink("/proc/" + entry.Name() + "/exe")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && strings.HasSuffix(exe, "/shmgc") {
			pids = append(pids, pid)
		}
	}
	return pids
}
