package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/linux/packet"
	"shmgc/internal/linux/proc"
	"shmgc/internal/sysv"
)

// end winds the sandbox up, and tells the last member what was removed.
//
// The job may have left processes running. They keep the tmpfs, with what they
// hold, until they exit. For as long as they have a file open through shmgc, the
// keeper stays to serve it.
func (k *keeper) end(last *packet.Conn) {
	if k.welcome.InPlace {
		k.endInPlace(last)
		return
	}
	s := k.summary()
	s.Ending = k.unmount(exitTime)
	if s.Ending {
		files, segments := remaining()
		if files.Count+segments.Count > 0 && !inhabited() {
			s.Files.Count, s.Files.Bytes = s.Files.Count+files.Count, s.Files.Bytes+files.Bytes
			s.Segments.Count, s.Segments.Bytes = s.Segments.Count+segments.Count, s.Segments.Bytes+segments.Bytes
		}
	}
	_ = send(last, s) // it may have been killed
	for !k.unmount(time.Hour) {
	}
}

// exitTime is how long ranks that were killed with the last member may take to exit.
const exitTime = 250 * time.Millisecond

func (k *keeper) summary() (s Summary) {
	if k.supervisor != nil {
		totals := k.supervisor.Totals()
		s.Files, s.Segments = totals.CollectedFiles, totals.CollectedSegments
		if reason := k.supervisor.MadeWay.Load(); reason != nil {
			s.MadeWay = *reason
		}
	}
	return s
}

// endInPlace has what the job has leaked removed. The keeper stays for as long as a process that the job left running holds anything.
func (k *keeper) endInPlace(last *packet.Conn) {
	isWoundUp := k.windUp(exitTime)
	s := k.summary()
	s.Ending = isWoundUp && k.unmount(exitTime)
	_ = send(last, s) // it may have been killed
	for !isWoundUp {
		isWoundUp = k.windUp(time.Hour)
	}
	for !k.unmount(time.Hour) {
	}
}

// windUp reports whether the watcher has nothing more to remove, within a time.
func (k *keeper) windUp(within time.Duration) bool {
	deadline := time.Now().Add(within)
	for pause := time.Millisecond; k.supervisor != nil && errors.Is(control.WindUp(k.welcome.Socket), unix.EBUSY); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// unmount reports whether shmgc is unmounted and its worker gone, within a time.
func (k *keeper) unmount(within time.Duration) bool {
	deadline := time.Now().Add(within)
	for pause := time.Millisecond; k.supervisor != nil; pause = min(2*pause, time.Second) {
		if err := k.supervisor.Unmount(); !errors.Is(err, unix.EBUSY) {
			pause = time.Until(deadline) // only a copy of the mount, in some other namespace, can be left
		}
		select {
		case <-k.unmounted:
			k.supervisor = nil
		case <-time.After(pause):
			if time.Now().After(deadline) {
				return false
			}
		}
	}
	return true
}

// remaining counts what will go with the namespaces.
func remaining() (files, segments control.Usage) {
	seen := map[uint64]bool{}
	_ = filepath.WalkDir(Dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			if st := info.Sys().(*syscall.Stat_t); !seen[st.Ino] {
				seen[st.Ino] = true
				files.Add(st.Blocks * 512)
			}
		}
		return nil
	})
	all, _ := sysv.All()
	for _, info := range all {
		segments.Add(int64(info.Segsz))
	}
	return files, segments
}

// inhabited reports whether any other process is still in the sandbox.
func inhabited() bool {
	own, _ := os.Readlink("/proc/self/ns/ipc")
	pids, _ := proc.PIDs()
	for _, pid := range pids {
		if theirs, _ := os.Readlink(proc.Path(pid, "ns/ipc")); theirs == own && pid != os.Getpid() {
			return true
		}
	}
	return false
}
