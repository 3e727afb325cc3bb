package control

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// AttrPermit is set on a file to let the caller's next unlink of it pass the option guard.
const AttrPermit = "system.shmgc.permit"

// Remove unlinks a file, even if the option guard protects it.
func Remove(name string) error {
	const tries = 3 // a worker that is replaced forgets the permit
	err := unix.Unlink(name)
	for try := 0; try < tries && errors.Is(err, unix.EBUSY); try++ {
		refusal := unix.Lsetxattr(name, AttrPermit, nil, 0)
		if errors.Is(refusal, unix.EPERM) {
			return explain(name, fmt.Errorf("%w: a living process holds it, and only root and its owner may remove it", refusal))
		}
		if refusal != nil {
			break // it is busy for another reason
		}
		err = unix.Unlink(name)
	}
	if errors.Is(err, unix.EISDIR) {
		err = fmt.Errorf("%w; name the files in it, and then use rmdir", err)
	}
	return explain(name, err)
}
