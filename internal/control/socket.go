package control

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/mounts"
	"shmgc/internal/linux/packet"
)

// A watcher has no mount to carry attributes, so the same names and values travel
// over a socket: one Request and one Reply a connection, as JSON. The kernel tells
// it who the caller is. No descriptor is passed, since closing one can wait.

// SocketDir is where watchers listen.
const SocketDir = link.SocketDir

// Everywhere stands for a directory, and means every tmpfs that shmgc watch --all has.
const Everywhere = ""

// SocketOf returns where the watcher of one filesystem listens, or for 0 that of all.
func SocketOf(filesystem uint64) string {
	if filesystem == 0 {
		return SocketDir + "/watch-all.sock"
	}
	return fmt.Sprintf("%s/watch-%016x.sock", SocketDir, filesystem)
}

// Attributes that only a watcher has.
const (
	AttrYield = "system.shmgc.yield" // to set: watch --all is to leave this tmpfs to a mount
	AttrStop  = "system.shmgc.stop"  // to set
)

// Inode is how tmpfs names an inode. Its zero value is the root.
type Inode struct {
	Generation uint32
	Number     uint64
}

// Request gets an attribute of an inode, or sets it.
type Request struct {
	Filesystem uint64 // its id from statfs; 0 for Everywhere
	Inode      Inode
	Attr       string
	Set        bool
	Value      string
}

// Reply is an errno, or else the value.
type Reply struct {
	Errno unix.Errno
	Value []byte
}

const answerTime = 2 * time.Minute

// askWatcher returns EOPNOTSUPP if nobody watches name.
func askWatcher(name string, r Request) ([]byte, error) {
	sockets := []string{SocketOf(0)}
	if isJobSocket(name) {
		sockets = []string{name}
	} else if name != Everywhere {
		var st unix.Statfs_t
		if err := unix.Statfs(name, &st); err != nil {
			return nil, err
		}
		if st.Type != unix.TMPFS_MAGIC {
			return nil, unix.EOPNOTSUPP
		}
		handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
		if err != nil || handle.Size() != 12 {
			return nil, unix.EOPNOTSUPP
		}
		words := handle.Bytes()
		r.Filesystem = mounts.FilesystemID(&st)
		r.Inode.Generation = binary.NativeEndian.Uint32(words)
		r.Inode.Number = uint64(binary.NativeEndian.Uint32(words[8:]))<<32 | uint64(binary.NativeEndian.Uint32(words[4:]))
		sockets = []string{SocketOf(r.Filesystem), SocketOf(0)}
		if own := os.Getenv(SocketVariable); own != "" {
			sockets = slices.Insert(sockets, 0, own)
		}
	}
	for _, socket := range sockets {
		reply, err := exchange(socket, r)
		switch {
		case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		case reply.Errno == unix.EOPNOTSUPP && socket == os.Getenv(SocketVariable): // it has another tmpfs
		case err != nil:
			return nil, fmt.Errorf("ask the watcher: %w", err)
		case reply.Errno != 0:
			return nil, reply.Errno
		default:
			return reply.Value, nil
		}
	}
	return nil, unix.EOPNOTSUPP
}

// exchange asks again if the worker dies over the request.
func exchange(socket string, r Request) (reply Reply, err error) {
	deadline := time.Now().Add(answerTime)
	for attempt := range 32 {
		conn, dialErr := net.Dial("unix", socket)
		if dialErr != nil {
			return reply, dialErr
		}
		if socket[0] == '@' && !packet.IsOurs(conn.(*net.UnixConn)) {
			conn.Close()
			return reply, unix.ECONNREFUSED
		}
		_ = conn.SetDeadline(deadline)
		if err = json.NewEncoder(conn).Encode(r); err == nil {
			err = json.NewDecoder(conn).Decode(&reply)
		}
		conn.Close()
		if attempt > 0 && UnpinsWhatIsGone(r.Attr, r.Value, reply.Errno) {
			reply.Errno = 0
		}
		if err == nil || time.Now().After(deadline) {
			break
		}
	}
	return reply, err
}

// getAttr gets an attribute from the mount that name is on, or else from its watcher.
func getAttr(name, attr string) ([]byte, error) {
	if name != Everywhere && !isJobSocket(name) {
		buf := make([]byte, MaxReply)
		size, err := unix.Getxattr(name, attr, buf)
		if !isUnsupported(err) {
			return buf[:max(size, 0)], err
		}
	}
	return askWatcher(name, Request{Attr: attr})
}

// setAttr is getAttr's counterpart.
func setAttr(name, attr, value string) error {
	if name != Everywhere && !isJobSocket(name) {
		if err := unix.Setxattr(name, attr, []byte(value), 0); !isUnsupported(err) {
			return err
		}
	}
	_, err := askWatcher(name, Request{Attr: attr, Set: true, Value: value})
	return err
}

func isUnsupported(err error) bool {
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENODATA)
}

// Widen returns Everywhere if shmgc watch --all runs and dir has no daemon of its own, and otherwise dir.
func Widen(dir string) string {
	if _, err := unix.Getxattr(dir, AttrVersion, nil); !isUnsupported(err) || Ping(Everywhere) != nil {
		return dir
	}
	if status, err := GetStatus(dir); err == nil && !status.All {
		return dir
	}
	return Everywhere
}

// AskToYield has shmgc watch --all let go of the tmpfs at dir.
func AskToYield(dir string) error { return setAttr(dir, AttrYield, "") }

// StopWatcher ends the watcher of dir, and returns once it is gone.
func StopWatcher(dir string) error {
	status, err := GetStatus(dir)
	switch {
	case err != nil:
		return err
	case status.Engine != EngineWatch:
		return explain(dir, errors.New("shmgc is mounted there, not watching; use umount"))
	case status.All && dir != Everywhere:
		return explain(dir, errors.New("it is one of many that shmgc watch --all has; use --stop --all, or shmgc pin to keep its files"))
	}
	supervisor, _ := unix.PidfdOpen(status.SupervisorPID, 0) // it may be in another pid namespace
	defer unix.Close(supervisor)
	err = setAttr(dir, AttrStop, "")
	if errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w: only root may stop a watcher", err)
	} else if isUnsupported(err) { // it has ended before it could answer
		err = nil
	}
	for deadline := time.Now().Add(answerTime); err == nil && Ping(dir) == nil && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	if err == nil && supervisor >= 0 {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(supervisor), Events: unix.POLLIN}}, 1000) // its announcement ends with it
	}
	return explain(dir, err)
}
