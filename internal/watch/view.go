package watch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/linux/fanotify"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// view is the processes of one mount namespace that have the same /dev/shm. Mostly that is a container.
type view struct {
	namespace *namespace
	dir       string // of its /dev/shm, in the namespace
	members   map[int]*member
	eldest    int           // of the members
	newcomers []int         // of the members, whose environment is yet to be read
	active    time.Duration // when a member was last new

	// consulted is the eldest whose runtime was looked for, and container the id that this found, or "".
	consulted int
	container string

	// What the last judgement found.
	judged    time.Duration // when the table was read that it went by
	mount     mounts.Tmpfs  // zero if there is no tmpfs at dir
	site      *site
	unwatched control.Unwatched // why there is a mount, but no site
}

// viewFrom returns the view of a process with this root. A chroot without a /dev/shm changes nothing.
func (n *namespace) viewFrom(root string) *view {
	dir := path.Join("/", root, shm)
	if dir != shm && n.table.At(dir).Device == 0 {
		dir = shm
	}
	if n.views[dir] == nil {
		n.views[dir] = &view{namespace: n, dir: dir, members: map[int]*member{}}
	}
	return n.views[dir]
}

// isSettled reports whether the view has a site, by a judgement of the mount that it has now.
// That of an ended container may have passed to a new one, with the number of its namespace.
func (v *view) isSettled() bool { return v.site != nil && v.mount == v.namespace.table.At(v.dir) }

// findEldest compares the eldest member with those that are new, or with all once it has left.
func (v *view) findEldest() {
	rivals := []int{v.eldest}
	if v.members[v.eldest] == nil || !proc.Alive(v.eldest) {
		rivals = slices.Sorted(maps.Keys(v.members))
	}
	for _, pid := range v.newcomers {
		if m := v.members[pid]; m != nil && !m.hadElder && pid != v.eldest {
			rivals = append(rivals, pid)
		}
	}
	if len(rivals) == 1 {
		v.eldest = rivals[0]
		return
	}
	earliest, isSure := uint64(math.MaxUint64), true
	for _, pid := range rivals {
		if stat, err := proc.StatPromptly(pid); stat.Start < earliest && proc.Alive(pid) { // one that does not answer counts as old
			v.eldest, earliest, isSure = pid, stat.Start, err == nil
		}
	}
	for _, pid := range rivals {
		v.members[pid].hadElder = v.members[pid].hadElder || isSure && pid != v.eldest
	}
}

// ipcNamespaces returns those of the members that may be the eldest. Mostly there is one.
func (v *view) ipcNamespaces() (all []uint64) {
	for pid, m := range v.members {
		if (pid == v.eldest || !m.hadElder) && m.ipc != 0 && !slices.Contains(all, m.ipc) {
			all = append(all, m.ipc)
		}
	}
	return all
}

// judge gives a view its site, a candidate for one, or the reason why it has none.
func (e *Engine) judge(v *view) {
	d := &e.discovery
	v.findEldest()
	isReread := v.judged != v.namespace.read
	v.judged = v.namespace.read
	mount := v.namespace.table.At(v.dir)
	stands := !isReread || v.unwatched.Reason == control.ReasonOtherPurpose // whoever had it for that may come back
	if v.site != nil {
		stands = !v.site.isEnded() && !d.doubted[v.site]
	}
	if mount == v.mount && stands {
		return
	}
	before := v.site
	v.mount, v.site, v.unwatched = mount, nil, control.Unwatched{}
	if mount.Device == 0 {
		return
	}
	s := e.siteOn(mount.Device)
	if s != nil && s.cgroup == "" && mount.IsRoot && !s.admit(v) {
		v.mount = mounts.Tmpfs{} // the next process decides
		return
	}
	if s != nil && !s.isEnded() && mount.IsRoot {
		v.join(s, s != before)
		return
	}
	if c := d.found[mount.Device]; c != nil && mount.IsRoot {
		c.views = append(c.views, v)
		return
	}
	elsewhere := d.otherPurpose(mount.Device)
	name, cgroup := e.identify(v)
	switch {
	case !mount.IsRoot:
		v.unwatched = unwatched(name, control.ReasonOtherPurpose, "it is only a part of a tmpfs")
	case elsewhere != "":
		v.unwatched = unwatched(name, control.ReasonOtherPurpose, alsoMountedAt+elsewhere)
	case cgroup == "": // its process has ended, and the next one decides
		v.mount = mounts.Tmpfs{}
	case !e.selects(cgroup):
		v.unwatched = unwatched(name, control.ReasonNotSelected, notSelected+cgroup)
	default:
		e.propose(v, name, cgroup)
	}
}

func (e *Engine) selects(cgroup string) bool {
	return e.config.Options.Selects(strings.TrimPrefix(cgroup, "/"))
}

const (
	alsoMountedAt = "it is also mounted at "
	notSelected   = "only= or except= leaves out its cgroup, "
)

func unwatched(name, reason, detail string) control.Unwatched {
	return control.Unwatched{Place: place.Place{Where: name}, Reason: reason, Detail: shortenDetail(detail)}
}

func shortenDetail(detail string) string { return text.Valid(detail[:min(len(detail), 400)]) }

// join gives a view its site, and has the environment of every member read.
func (v *view) join(s *site, isNew bool) {
	v.site, v.newcomers, v.consulted = s, slices.Collect(maps.Keys(v.members)), 0
	if eldest := v.members[v.eldest]; eldest != nil && isNew {
		eldest.hadElder = false // such as the runtime's helper, which did not speak for this site
	}
}

// siteOn returns the site of a device that is mounted now, or nil. It ends one that had the device before.
func (e *Engine) siteOn(device uint64) *site {
	for _, s := range e.bySource {
		if s.device == device && !errors.Is(s.find(), errReplaced) {
			return s
		} else if s.device == device {
			s.end()
		}
	}
	return nil
}

// checkPurposes opts out each site that has come to be mounted for another purpose.
func (e *Engine) checkPurposes() {
	d := &e.discovery
	elsewhere := map[uint64]string{}
	for n := range d.reread {
		maps.Insert(elsewhere, n.otherPurposes())
	}
	clear(d.reread)
	for _, s := range e.bySource {
		if dir := elsewhere[s.device]; dir != "" && s.name != hostName && s.terms.Exclusion.Reason == "" && e.siteOn(s.device) == s {
			s.exclude(exclusion{Reason: control.ReasonOtherPurpose, Detail: alsoMountedAt + dir})
		}
	}
}

// meet looks at a process when it first uses a container's tmpfs. It may be gone by the next
// round, and with it the news that it has opted out, or has the tmpfs for another purpose.
func (e *Engine) meet(s *site, event fanotify.Event) {
	d, pid := &e.discovery, event.PID
	if e.config.Dir != "" || s.name == hostName {
		return
	}
	isUse := event.Mask&(fanotify.Opened|fanotify.Created) != 0 // any process closes its files as it ends, and the daemon renames
	if isUse && !s.tenant.WasUsed {
		s.tenant.WasUsed = true
		s.save()
	}
	if m := d.processes[pid]; s.optedOut || pid == 0 || m != nil && m.met {
		return
	}
	s.hearUser(pid)
	if isUse && (d.processes[pid].view == nil || !proc.Alive(pid)) {
		s.noteStranger()
	}
}

func (s *site) hearUser(pid int) {
	e, d := s.engine, &s.engine.discovery
	d.round = state.Now()
	m := e.lookAsNew(pid)
	if m.isStuck {
		s.excludeAsUnreadable(proc.ErrStuck)
		return
	}
	m.met = true
	if m.view == nil {
		return
	}
	for device, dir := range m.view.namespace.otherPurposes() {
		if device == s.device {
			s.exclude(exclusion{Reason: control.ReasonOtherPurpose, Detail: alsoMountedAt + dir})
		}
	}
	if m.view.namespace.table.At(m.view.dir).Device == s.device {
		d.hasMetNewcomer = d.hasMetNewcomer || !m.view.isSettled()
		if !m.view.isSettled() || m.view.members[m.view.consulted] == nil {
			s.consult(pid)
		}
		s.readEnvironment(pid, false)
	}
	e.hurry()
}

// hostName is the name of the site that the first process has.
const hostName = "host"

// identify returns a name for a view, and the cgroup of its eldest process.
func (e *Engine) identify(v *view) (name, cgroup string) {
	if e.discovery.isHosts(v.mount.Device) {
		return hostName, cgroupOf(1)
	}
	// A container's first process is in its cgroup before it has its own /dev/shm.
	name, cgroup = fmt.Sprint(unnamed, v.eldest), cgroupOf(v.eldest)
	if len(cgroup) > len("/") {
		name += " in " + shorten(path.Base(cgroup))
	}
	variables, _ := proc.Environment(v.eldest) // or else it has no better name
	return cmp.Or(nameIn(variables), name), cgroup
}

// unnamed starts the name of a site until a process of it tells its host name.
const unnamed = "pid "

func shorten(name string) string { return text.Valid(name[:min(len(name), 80)]) }

// cgroupOf returns the cgroup of a process as the first process sees it, or "" if it has ended.
// From the cgroup namespace of a daemon in a container, the start of the path is missing.
func cgroupOf(pid int) string {
	var groups proc.Cgroups
	var err error
	mounts.OnThrowawayThread(func() {
		if first, err := proc.OpenNamespace(1, "cgroup"); err == nil {
			_ = unix.Setns(first, unix.CLONE_NEWCGROUP) // or else the daemon's own has to do
			unix.Close(first)
		}
		groups, err = proc.ReadCgroups(pid)
	})
	if _, gone := proc.PlaceOf(pid); err != nil || gone != nil {
		return ""
	}
	return "/" + cmp.Or(strings.TrimPrefix(groups.Unified, "/"), strings.TrimPrefix(groups.Memory, "/"))
}
