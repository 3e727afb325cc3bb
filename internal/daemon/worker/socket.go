package worker

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/place"
	"shmgc/internal/base/quota"
	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/control/report"
	"shmgc/internal/control/shim"
	"shmgc/internal/holders"
	"shmgc/internal/linux/packet"
	"shmgc/internal/linux/proc"
	"shmgc/internal/watch"
)

const (
	// Plain users have shares of half of these, so that none can keep another's programs waiting.
	maxCommands = 512
	// A command has this long to send its request, and ten times as long to take the reply.
	commandTime = 3 * time.Second
)

// credentialListener gives each connection the caller as its remote address.
type credentialListener struct{ net.Listener }

type callerConn struct {
	net.Conn
	caller callerAddress
}

type callerAddress struct {
	net.Addr
	watch.Asker
	conn *net.UnixConn
}

func (c callerConn) RemoteAddr() net.Addr { return c.caller }

func (l credentialListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil || err != nil {
		conn.Close()
		return nil, errors.New("the caller is not known")
	}
	asker := watch.Asker{Thread: proc.Thread{ID: int(peer.Pid), UID: peer.Uid}, GID: peer.Gid}
	return callerConn{conn, callerAddress{conn.RemoteAddr(), asker, conn.(*net.UnixConn)}}, nil
}

func (w *watchWorker) answerCommands(listener net.Listener) {
	var mu sync.Mutex // for shares
	shares := quota.New(maxCommands / 2)
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors
			continue
		}
		caller := conn.RemoteAddr().(callerAddress)
		pays := !report.Viewer(caller.UID).Admin()
		mu.Lock()
		isLetIn := !pays || shares.Take(caller.UID)
		mu.Unlock()
		go func() {
			defer conn.Close()
			if isLetIn {
				w.answerCaller(caller)
			}
			if isLetIn && pays {
				mu.Lock()
				defer mu.Unlock()
				shares.Give(caller.UID, 1)
			}
		}()
	}
}

func (w *watchWorker) answerCaller(caller callerAddress) {
	if w.isForJob() && !packet.IsOurs(caller.conn) {
		return
	}
	_ = caller.conn.SetReadDeadline(time.Now().Add(commandTime))
	from := bufio.NewReaderSize(caller.conn, 512)
	if first, err := from.Peek(1); err == nil && first[0] == shim.Version {
		w.answerShim(from, caller)
	} else {
		w.answerCommand(from, caller)
	}
}

func (w *watchWorker) answerCommand(from io.Reader, caller callerAddress) {
	var request control.Request
	if json.NewDecoder(io.LimitReader(from, control.MaxReply)).Decode(&request) != nil {
		return
	}
	value, err := w.answer(request, caller.Thread)
	errno, ok := errors.AsType[unix.Errno](err)
	if err != nil && !ok {
		errno = unix.EIO
	}
	_ = caller.conn.SetDeadline(time.Now().Add(10 * commandTime))
	_ = json.NewEncoder(caller.conn).Encode(control.Reply{Errno: errno, Value: value}) // the command will say so
}

// command is a holders.Request from a process that waits on the socket.
type command struct {
	holders.Request
	caller proc.Thread
}

func (c command) Thread() proc.Thread { return c.caller }

// answer is control for a watcher. It is called without the lock.
func (w *watchWorker) answer(r control.Request, caller proc.Thread) ([]byte, error) {
	if r.Attr == control.AttrStatus {
		w.census.Lock()
		defer w.census.Unlock()
	}
	w.state.Lock()
	defer w.state.Unlock()
	viewer := report.Viewer(caller.UID)
	tmpfs, watched := w.watcher.Watches(r.Filesystem, caller.ID)
	if !watched && (r.Filesystem != 0 || !w.watchesAll()) {
		return nil, unix.EOPNOTSUPP
	}
	switch {
	case r.Set && r.Attr == control.AttrPin && (r.Value == "0" || r.Value == "1"):
		return nil, w.watcher.Pin(r.Filesystem, r.Inode, r.Value == "1", nil, viewer)
	case r.Set && r.Attr == control.AttrPinWhile:
		while, err := w.namedProcess(holders.Inline(caller), r.Value)
		if err != nil {
			return nil, err
		}
		return nil, w.watcher.Pin(r.Filesystem, r.Inode, true, while, viewer)
	case r.Set && r.Attr == control.AttrStop && w.mayAdminister(caller) && !w.hello.Ephemeral:
		return nil, unix.Kill(os.Getpid(), unix.SIGTERM)
	case r.Set && r.Attr == control.AttrYield && w.mayAdminister(caller) && w.watchesAll():
		w.watcher.Yield(r.Filesystem)
		return nil, nil
	case r.Set && (r.Attr == control.AttrStop || r.Attr == control.AttrYield):
		return nil, unix.EPERM
	case r.Set && r.Attr == control.AttrWindUp && w.hello.InPlace:
		return nil, w.windUp()
	case r.Set && r.Attr == control.AttrSweep:
		return nil, w.startSweep(r, caller)
	case strings.HasPrefix(r.Attr, control.AttrSwept):
		return w.sweeps.Page(r.Attr)
	case r.Set:
		return nil, w.set(holders.Inline(caller), r.Attr, r.Value)
	case r.Attr == control.AttrListPage:
		return w.watcher.ListPage(r, viewer)
	case r.Attr == control.AttrStatus:
		return w.answerStatus(r, viewer)
	case r.Attr == control.AttrVersion:
		return []byte(version.Version), nil
	}
	return w.page(command{holders.Background(w.state), caller}, r.Attr, tmpfs)
}

func (w *watchWorker) answerStatus(r control.Request, viewer report.Viewer) ([]byte, error) {
	var where control.Where
	// A plain user could find out what others run by trying names.
	if r.Value != "" && viewer.Admin() && json.Unmarshal([]byte(r.Value), &where) != nil {
		return nil, unix.EINVAL
	}
	status := w.watcherStatus(r.Filesystem, viewer)
	w.watcher.Complete(&status, r.Filesystem, where, viewer)
	return json.Marshal(status)
}

// placeOf returns where a tmpfs of shmgc watch --all is, or zero for "".
func (w *worker) placeOf(tmpfs string) place.Place {
	if tmpfs == "" {
		return place.Place{}
	}
	return w.watcher.PlaceOf(tmpfs)
}
