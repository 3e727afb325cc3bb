package watch

import (
	"errors"
	"fmt"
	"os"

	"shmgc/internal/linux/proc"
)

const checkProfiles = "see the AppArmor, SELinux and seccomp profiles of its container or service"

// Blindness says why the engine cannot find the node's containers, or is nil. It goes
// by the first process, so that no container can cause it.
func (e *Engine) Blindness(supervisor int) error {
	if e.config.Dir != "" {
		return nil
	}
	d := &e.discovery
	if supervisor == 1 && len(d.namespaces) <= 1 {
		return errors.New("the watcher sees no container but its own; give it the node's pid namespace (hostPID, or --pid=host)")
	}
	if err := d.host().failure; errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("the watcher may not read the node's mounts (%w); %s", err, checkProfiles)
	}
	if d.placesMost() {
		return nil
	}
	if _, err := proc.PlaceOf(1); errors.Is(err, os.ErrPermission) {
		return errors.New("the watcher may not look at the node's processes; " + checkProfiles)
	}
	return nil
}

// placesMost reports whether more than half of the processes have a view.
func (d *discovery) placesMost() bool {
	placed := 0
	for _, v := range d.views() {
		placed += len(v.members)
	}
	return 2*placed > len(d.processes)
}
