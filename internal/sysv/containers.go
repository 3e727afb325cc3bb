package sysv

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"shmgc/gc"
	"shmgc/internal/base/place"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A node may have hundreds of containers, and few use SysV. So one that is quiet
// and has no segment is scanned only seldom, or after some process has failed.
const (
	quietAfter = 10 * time.Second
	seldom     = 30 * time.Second
)

// Container is an IPC namespace to scan, for shmgc watch --all.
type Container struct {
	PID    int // of a process in it
	Place  place.Place
	Policy *gc.Policy
	Active time.Duration // when it last had a new process
}

type container struct {
	Container
	scanned time.Duration // 0 if never, by this worker
}

// ScanOnly replaces the containers, which are given by the inodes of their namespaces.
func (t *Tracker) ScanOnly(all map[uint64]Container) {
	before := t.containers
	t.containers = make(map[uint64]*container, len(all))
	for inode, now := range all {
		c := before[inode]
		if c == nil {
			c = &container{}
		}
		isNewPolicy := !reflect.DeepEqual(c.Policy, now.Policy)
		c.Container, t.containers[inode] = now, c
		if ns := t.namespaces[inode]; ns != nil && isNewPolicy {
			for _, s := range ns.segments {
				t.Collector.Govern(&s.Object, c.Policy)
			}
		}
		if c.scanned == 0 {
			t.spare(inode, c)
		}
	}
	for inode := range before { // what was known of them goes stale from now on
		if ns := t.namespaces[inode]; ns != nil && t.containers[inode] == nil {
			for _, s := range ns.segments {
				t.Collector.Mark(&s.Object, gc.Unidentified)
			}
			for _, intent := range t.intents {
				if intent.ns == ns {
					t.drop(intent)
				}
			}
			t.prune()
		}
	}
}

// ScansThatOf reports whether a process is in the IPC namespace of one of the containers.
func (t *Tracker) ScansThatOf(pid int) bool {
	c := t.containers[proc.NamespaceInode(pid, "ipc")]
	return c != nil && c.scanned != 0
}

// ScanAllSoon has the next round scan the quiet containers too.
func (t *Tracker) ScanAllSoon() { t.scanAllSoon = true }

func (t *Tracker) placeOf(ns *namespace) place.Place {
	if c := t.containers[ns.inode]; c != nil {
		return c.Place
	}
	return place.Place{}
}

func (t *Tracker) list(inode uint64, c *container) (ns *namespace, all []Info, err error) {
	ns = t.namespace(inode)
	ns.path, ns.tid = proc.Path(c.PID, "ns/ipc"), c.PID
	err = t.within(ns, func() (err error) {
		all, err = All()
		return err
	})
	if err == nil {
		c.scanned = state.Now()
	}
	return ns, all, err
}

// spare keeps for good the unknown segments of a container that was not scanned before.
func (t *Tracker) spare(inode uint64, c *container) {
	ns, all, _ := t.list(inode, c) // the next round tries again
	for _, info := range all {
		if t.known(ns, info) == nil && t.add(&segment{ns: ns, info: info, payer: info.Perm.Cuid}, gc.Foreign, nil) != nil {
			c.scanned = 0
		}
	}
}

// scanContainers steps aside.
func (t *Tracker) scanContainers() {
	everyOne := t.scanAllSoon
	t.scanAllSoon = false
	for _, inode := range slices.Collect(maps.Keys(t.containers)) {
		c, ns, now := t.containers[inode], t.namespaces[inode], state.Now()
		switch {
		case c == nil:
		case c.scanned == 0:
			t.spare(inode, c)
		case everyOne || ns != nil && len(ns.segments) > 0 || now-c.Active < quietAfter || now-c.scanned > seldom:
			if ns, all, err := t.list(inode, c); err == nil {
				t.takeIn(ns, all)
			}
		}
	}
}
