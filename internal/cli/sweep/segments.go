package sweep

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/control"
	"shmgc/internal/files/leftover"
	"shmgc/internal/linux/proc"
	"shmgc/internal/sysv"
)

// segments sweeps the segments of this IPC namespace, except those that a daemon tracks.
func (s *Sweep) segments() ([]*Finding, error) {
	all, err := sysv.All()
	if err != nil {
		return nil, err
	}
	tracked, err := trackedSegments(s.DaemonDir, s.daemon)
	if err != nil {
		return nil, err
	}
	var findings []*Finding
	for _, info := range all {
		s.Seen.Add(1)
		f := &Finding{Entry: control.Entry{
			Kind: control.KindSysV, Name: control.NameOf(info.Name()), Type: "segment", Class: control.ClassSegment,
			Key:  fmt.Sprintf("0x%08x", info.Key()),
			Size: int64(info.Segsz), Allocated: int64(info.Segsz), UID: info.Perm.Uid,
			Modified: time.Unix(max(info.Ctime, info.Atime, info.Dtime), 0).UTC(),
		}}
		findings = append(findings, f)
		if tracked[info.Name()] {
			f.Settle(control.StateKept, "tracked by a shmgc mount; see shmgc ls")
		} else if s.daemon != nil && s.daemon.off != "" {
			f.Settle(control.StateKept, s.daemon.off)
		} else if !s.Spares(f, gc.Facts{Key: info.Key()}) {
			s.judgeSegment(f, info)
		}
	}
	return findings, nil
}

func (s *Sweep) judgeSegment(f *Finding, info sysv.Info) {
	uid := uint32(unix.Geteuid())
	switch {
	case info.Nattch > 0:
		f.Settle(control.StateHeld, "is attached")
	case info.Cpid == 0 || info.Lpid == 0 && info.Atime != 0:
		f.Settle(control.StateKept, "was used from another pid namespace")
	case lives(info.Cpid, info.Ctime):
		f.Settle(control.StateHeld, fmt.Sprintf("its creator, pid %d, is alive", info.Cpid))
	case info.Lpid != 0 && lives(info.Lpid, max(info.Atime, info.Dtime)):
		f.Settle(control.StateHeld, fmt.Sprintf("its last user, pid %d, is alive", info.Lpid))
	case uid != 0 && uid != info.Perm.Uid && uid != info.Perm.Cuid:
		f.Settle(control.StateKept, "is another user's")
	case s.Delete:
		leftover.Settle(f, info.RemoveIfUnchanged())
	default:
		f.Settle(control.StateOrphan, control.WouldGo)
	}
}

// lives reports whether the process that had this pid at this time may be alive.
// One that started much later is another, even if the clock was set in between.
func lives(pid int32, at int64) bool {
	if !proc.Alive(int(pid)) {
		return false
	}
	stat, err := proc.ReadStat(int(pid))
	return err != nil || stat.Started().Before(time.Unix(at, 0).Add(24*time.Hour))
}
