package sysv

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	shmInfo    = 14
	shmStatAny = 15
	shmDest    = 0o1000
)

// Info is the kernel's description of a segment.
type Info struct {
	ID int
	unix.SysvShmDesc
}

// Name returns what the commands call the segment.
func (i Info) Name() string { return fmt.Sprintf("sysv:%d", i.ID) }

// Key returns the segment's key, 0 if it is private.
func (i Info) Key() uint32 { return uint32(i.Perm.Key) }

// Stat describes a segment in this thread's IPC namespace. One that is marked
// for removal counts as gone: the kernel frees it at the last detach.
func Stat(id int) (Info, error) {
	i := Info{ID: id}
	_, err := unix.SysvShmCtl(id, unix.IPC_STAT, &i.SysvShmDesc)
	if errors.Is(err, unix.EINVAL) || err == nil && i.Perm.Mode&shmDest != 0 {
		err = unix.EIDRM
	}
	return i, err
}

// All lists the segments in this thread's IPC namespace, as ipcs does.
func All() ([]Info, error) {
	var room unix.SysvShmDesc // for a struct shm_info, which is smaller
	highest, err := unix.SysvShmCtl(0, shmInfo, &room)
	var all []Info
	for index := 0; index <= highest && err == nil; index++ {
		var i Info
		var statErr error
		i.ID, statErr = unix.SysvShmCtl(index, shmStatAny, &i.SysvShmDesc)
		if statErr == nil && i.Perm.Mode&shmDest == 0 {
			all = append(all, i)
		}
	}
	return all, err
}

var errUsedMeanwhile = errors.New("it was used meanwhile")

// RemoveIfUnchanged is IPC_RMID, unless the segment was used since it was described.
func (i Info) RemoveIfUnchanged() error {
	now, err := Stat(i.ID)
	if err != nil {
		return err
	}
	if now != i {
		return errUsedMeanwhile
	}
	_, err = unix.SysvShmCtl(i.ID, unix.IPC_RMID, nil)
	return err
}

// Same reports whether two descriptions are of one segment, and not of two that
// had the same id. It goes by all that never changes. That leaves out the time,
// which any IPC_SET moves, even one that changes nothing else.
func (i Info) Same(o Info) bool {
	return i.ID == o.ID && i.Perm.Key == o.Perm.Key && i.Segsz == o.Segsz && i.Cpid == o.Cpid && i.Perm.Cuid == o.Perm.Cuid
}

func (i Info) ownedBy(uid uint32) bool { return uid == i.Perm.Uid || uid == i.Perm.Cuid }
