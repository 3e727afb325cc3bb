// Package fs is shmgc's FUSE filesystem, on go-fuse's raw API. It forwards each
// request to the store, and tells the table of files and the collector what
// happened. Each file of the package is named for the requests that it handles.
// It is wired up by the shmgc command only: Config is made of internal types.
//
// Handlers run one at a time under the worker's lock. A function that takes a
// *fusedev.Request may step aside, which gives the lock up for a while, so its
// caller must look its nodes up again afterwards. No handler touches the mount itself.
//
// The kernel checks permissions, against attributes that it may cache for
// cacheTime. When a request names a node that has gone since, the answer is
// ESTALE, and the kernel tries once more: see retry.go.
//
// A request that a dead worker left unanswered goes to the replayer: see replay.go.
//
// The kernel answers ENOENT to an unlink, and EEXIST to a create, from LOOKUP alone. So LOOKUP
// reads /proc/TID/syscall, and reclaims, or shows the removed name as a ghost. It does so for
// that caller only, or O_EXCL would fail.
//
// No entry notification is sent, since on Linux 6.1 and 6.12 one can leave a killed daemon
// unkillable. That is why names are cached only for cacheTime.
package fs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/quota"
	"shmgc/internal/collector"
	"shmgc/internal/control"
	"shmgc/internal/files"
	"shmgc/internal/files/leftover"
	"shmgc/internal/files/store"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// cacheTime is how long the kernel may trust a name or attributes. It bounds
// how late a change made behind the mount shows.
const cacheTime = 100 * time.Millisecond

// Config is what the filesystem is made of.
type Config struct {
	Store     *store.Store
	Conn      *fusedev.Conn
	State     *state.State
	Holders   *holders.Table
	History   *history.History
	Collector *collector.Collector
	// Descriptors pays for those that stay open on a user's behalf.
	Descriptors *quota.Quota
	// Device is that of the FUSE filesystem, and Top the name under which it has the store with ACLs.
	Device uint64
	Top    string
	// Passthrough has the kernel do I/O on the store's files itself.
	Passthrough bool
	// Keep has the supervisor hold a copy of a node's fd, or drop it if fd is -1.
	Keep func(node uint64, fd int)
	// Control answers a reserved attribute that is not about a file: a get if
	// value is nil, else a set. It returns EOPNOTSUPP for one it does not know.
	Control func(r *fusedev.Request, attr string, value []byte) ([]byte, error)
	// NamedProcess returns the process that a control.Order names.
	NamedProcess func(r holders.Request, order string) (*holders.Holder, error)
	// OldGlibc hears of a caller that cannot use the mount, and returns true if
	// it has unmounted for that caller's sake.
	OldGlibc func(r *fusedev.Request, version string) (madeWay bool)
}

// filesystem implements fuse.RawFileSystem and state.Part.
type filesystem struct {
	fuse.RawFileSystem // ENOSYS for the rest, which the kernel then does itself
	Config
	table *files.Table

	// handles are the open files, by the number of the request that opened each.
	// INVARIANT: each node is in the table, and its Handles is how often it is here.
	handles map[uint64]*files.Node
	streams map[uint64]*stream // the open directories that have been read
	anchors anchors
	// INVARIANT: on the cached path, caches has exactly the nodes that have handles.
	caches map[*files.Node]*cache

	sweeps        leftover.Jobs
	calls         proc.Calls
	retries       retries
	ghosts        ghosts
	pressure      pressure
	exchanged     uint64 // the last RENAME_EXCHANGE request
	headStart     int64  // see freeLarge
	guard         bool
	permits       map[*holders.Holder]*files.Node // see permit
	doubted       map[int]bool                    // the pids that were given to Doubt
	umask         uint32                          // of this process
	statfsCallers [64]callSite                    // the most recent
}

// Filesystem is the filesystem as the daemon sees it.
type Filesystem = *filesystem

// New returns a filesystem that knows only its root, and adds it to the state.
func New(config Config) Filesystem {
	f := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), Config: config,
		handles: map[uint64]*files.Node{}, streams: map[uint64]*stream{}, caches: map[*files.Node]*cache{},
		anchors:  anchors{byNode: map[*files.Node]*anchor{}},
		retries:  retries{byThread: map[uint32]*retry{}, wants: map[*files.Node][]*want{}},
		ghosts:   ghosts{dirs: map[uint64]ghostDir{}},
		permits:  map[*holders.Holder]*files.Node{},
		doubted:  map[int]bool{},
		pressure: pressure{promised: map[*files.Node]time.Duration{}},
	}
	f.table = files.New(files.Config{
		Store: config.Store, State: config.State, Holders: config.Holders, History: config.History,
		Collector: config.Collector, Engine: engine{f}, Device: config.Device, Top: config.Top + "/",
	})
	config.State.Add(f)
	return f
}

// Serve answers the requests that earlier workers left, and takes those that Conn.Serve
// reads from now on. It is called without the lock.
func (f *filesystem) Serve() {
	f.State.Do(f.table.SettleSweep)
	if f.Passthrough {
		f.State.Do(func() { f.State.BeforeUnlock(f.watchSpace) })
	}
	f.Conn.Resume(f, replayer{f}, f.State)
}

// Census counts the regular files by state, and says whether it got to all of
// them. It is called without the lock.
func (f *filesystem) Census() (total control.ByState, complete bool) { return f.table.Census() }

// Count is Census, by owner too.
func (f *filesystem) Count() files.Roll { return f.table.Count() }

// Thing returns the collector's record of a node, or nil.
func (f *filesystem) Thing(id uint64) *collector.Object { return f.table.Object(id) }

func (f *filesystem) String() string { return "shmgc" }

// engine implements files.Engine.
type engine struct{ *filesystem }

func (e engine) LetGo(n *files.Node) { e.unanchor(n) }

// Stale invalidates n's attributes. If n is gone the kernel may still have its
// name, and any use of that now comes here, gets ESTALE and is retried without it.
func (e engine) Stale(n *files.Node) {
	id := n.ID
	e.Conn.Invalidate(id, false)
	if n.IsRegular() && !e.Passthrough {
		e.Store.Later(func() { e.Conn.Invalidate(id, true) })
	}
}

// status turns an error into the reply to h.
func (f *filesystem) status(h *fuse.InHeader, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return fuse.EIO
	case errno == unix.EMFILE: // the daemon's limit, not the caller's
		return fuse.Status(unix.ENFILE)
	case errno == unix.ESTALE:
		return f.stale(h, h.NodeId)
	}
	return fuse.Status(errno)
}
