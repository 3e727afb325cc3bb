package worker

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/quota"
	"shmgc/internal/base/version"
	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/control/report"
	"shmgc/internal/daemon/link"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/watch"
	"shmgc/mountopts"
)

// startWatcher is startMount for the engine that watches.
func (w *worker) startWatcher(config mountopts.Config, kept map[uint64]int) error {
	var feed *proc.Connector
	w.watcherKept = maps.Clone(kept)
	addEngine := func(p *parts, _ *quota.Quota) {
		p.watcher = watch.New(watch.Config{
			State: p.state, Holders: p.holders, History: p.history, Collector: p.collector, Segments: p.segments,
			Announcer: presence.Announcer(link.FDStore), Log: w.log, Dir: w.hello.Dir, Selects: config.Selects,
			Reserved: w.hello.Ephemeral, ScanSysV: config.SysV == "all", Buffer: link.FDSlots, Keep: w.keepForWatcher,
		})
		w.exitStatusFrom, feed = p.holders.ListenToFeed(inheritedFeed(kept), p.watcher.Hear)
	}
	stateLost := false
	err := w.restore(config, addEngine, func(_ int, lost bool) { stateLost = lost })
	w.hasFeed = feed != nil
	if err == nil && w.hasFeed {
		err = w.keepForWatcher(feedID, feed.FD)
	}
	if err == nil {
		err = w.watcher.Start(kept, stateLost)
	}
	if err != nil {
		return err
	}
	listener, err := listenOn(link.FDControl)
	if err == nil {
		go w.answerCommands(netutil.LimitListener(credentialListener{listener}, maxCommands))
	}
	return err
}

// keepForWatcher is watch.Config.Keep. These descriptors are never closed.
func (w *worker) keepForWatcher(id uint64, fd int) error {
	w.watcherKept[id] = fd
	return w.socket.SendKeep(id, fd)
}

// feedID is what the supervisor keeps the process feed under, so that no news is
// lost between two workers. The fanotify groups have the numbers from 1 on.
const feedID = 1 << 32

// inheritedFeed returns a copy of the predecessor's subscription, or nil.
func inheritedFeed(kept map[uint64]int) *proc.Connector {
	fd, ok := kept[feedID]
	if !ok {
		return nil
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return &proc.Connector{FD: duplicate}
}

func (w *worker) watchesAll() bool { return w.hello.Watch && w.hello.Dir == control.Everywhere }

// awaitEndOfWatch returns with the lock, once no name is set aside.
func (w *worker) awaitEndOfWatch(asked, replaced <-chan struct{}) {
	select {
	case <-w.watcher.Ended():
	case <-asked:
	case <-replaced:
		return
	}
	w.state.Lock()
	w.watcher.Stop()
}

const (
	maxCommands = 256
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
	proc.Thread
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
	return callerConn{conn, callerAddress{conn.RemoteAddr(), proc.Thread{ID: int(peer.Pid), UID: peer.Uid}}}, nil
}

func (w *worker) answerCommands(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors
			continue
		}
		go func() {
			defer conn.Close()
			var request control.Request
			_ = conn.SetDeadline(time.Now().Add(commandTime))
			if json.NewDecoder(io.LimitReader(conn, control.MaxReply)).Decode(&request) != nil {
				return
			}
			value, err := w.answer(request, conn.RemoteAddr().(callerAddress).Thread)
			errno, ok := errors.AsType[unix.Errno](err)
			if err != nil && !ok {
				errno = unix.EIO
			}
			_ = conn.SetDeadline(time.Now().Add(10 * commandTime))
			_ = json.NewEncoder(conn).Encode(control.Reply{Errno: errno, Value: value}) // the command will say so
		}()
	}
}

// command is a holders.Request from a process that waits on the socket.
type command struct {
	holders.Request
	caller proc.Thread
}

func (c command) Thread() proc.Thread { return c.caller }

// answer is control for a watcher. It is called without the lock.
func (w *worker) answer(r control.Request, caller proc.Thread) ([]byte, error) {
	if r.Attr == control.AttrStatus || r.Attr == control.AttrListAll {
		w.census.Lock()
		defer w.census.Unlock()
	}
	w.state.Lock()
	defer w.state.Unlock()
	viewer := report.Viewer(caller.UID)
	where, watched := w.watcher.Watches(r.Filesystem, caller.ID)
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
	case r.Set:
		return nil, w.set(holders.Inline(caller), r.Attr, r.Value)
	case r.Attr == control.AttrListPage:
		return w.watcher.ListPage(r, viewer)
	case r.Attr == control.AttrListAll:
		return json.Marshal(w.watcher.List(r.Filesystem, r.Inode, viewer))
	case r.Attr == control.AttrStatus:
		status := w.watcherStatus(r.Filesystem, viewer)
		return json.Marshal(status)
	case r.Attr == control.AttrVersion:
		return []byte(version.Version), nil
	}
	return w.page(command{holders.Background(w.state), caller}, r.Attr, where)
}

// watcherStatus describes one filesystem, or all for 0.
func (w *worker) watcherStatus(filesystem uint64, viewer report.Viewer) control.Status {
	s := control.Status{
		Engine: control.EngineWatch, All: w.watchesAll(), ProcessFeed: w.hasFeed,
		Store: "watched", Requests: map[string]uint64{},
	}
	w.watcher.Describe(&s, filesystem, viewer)
	w.describe(&s, viewer)
	return s
}
