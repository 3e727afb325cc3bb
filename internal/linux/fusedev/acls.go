package fusedev

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// HasACLs is Conn.ACLs for a process that only holds the connection's slot file.
func HasACLs(slotFile int) (bool, error) {
	var flag [1]byte
	if _, err := unix.Pread(slotFile, flag[:], aclsOffset); err != nil {
		return false, fmt.Errorf("read how the FUSE connection began: %w", err)
	}
	return flag[0] != 0, nil
}
