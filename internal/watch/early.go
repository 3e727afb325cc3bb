package watch

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// A program may make a segment in its first millisecond, before its container can be
// found. But kubelet, containerd and Podman mount the tmpfs on the host long before
// they start it. So that is watched at once, as a site whose tenant is missing. It loses
// nothing until a container has it as its /dev/shm, and is not listed while it isVacant.

// mountPause spaces the readings of the host's mounts.
const mountPause = 10 * time.Millisecond

// followHostsMounts is called without the lock, and never returns if it can follow them.
func (e *Engine) followHostsMounts() {
	fd, err := unix.Open(proc.Path(1, "mountinfo"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for err == nil || errors.Is(err, unix.EINTR) {
		e.config.State.Do(e.lookAtHostsMounts)
		time.Sleep(mountPause)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, -1)
		}
	}
	e.config.Log.Warn("a tmpfs is watched only once its container runs", "error", err)
}

// lookAtHostsMounts begins to watch each tmpfs that a runtime has newly mounted.
func (e *Engine) lookAtHostsMounts() {
	d := &e.discovery
	d.round = state.Now()
	e.judgeTouched()
	d.refresh(d.host())
	before := d.prepared
	d.prepared = map[mounts.Tmpfs]bool{}
	for _, m := range d.host().table.Tmpfs {
		if !m.IsRoot || m.Covered || !isRuntimes(m.Dir) {
			continue
		}
		d.prepared[m] = true
		if before[m] || d.isHosts(m.Device) || e.siteOn(m.Device) != nil || d.otherPurpose(m.Device) != "" {
			continue
		}
		if mount, filesystem, err := e.open(m.Device); err == nil { // or else its container has it tried again
			d.found[m.Device] = &candidate{mount: mount, filesystem: filesystem, device: m.Device, name: m.Dir}
		}
	}
	e.beginFound()
}

// admit makes the container of a view the tenant of a site that has no cgroup yet: one that
// was watched early, or that an earlier release found. It returns false if the container has ended.
func (s *site) admit(v *view) bool {
	name, cgroup := s.engine.identify(v)
	if cgroup == "" {
		return false
	}
	if s.tenant.IsMissing && name != hostName {
		dir := s.name
		s.name = name
		s.log().Info("its container has started", "dir", dir)
	}
	s.cgroup = cgroup
	s.changed()
	s.endIfUnselected()
	return true
}
