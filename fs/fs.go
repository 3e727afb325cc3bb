// Package fs is shmgc's FUSE filesystem, on go-fuse's raw API. It forwards each
// request to the store, tells the collector who holds what, and removes a file
// when the collector says so. Each file of the package is named for the
// requests that it handles. It is wired up by the shmgc command only: Config
// is made of internal types.
//
// Handlers run one at a time under the collector's lock. One that steps aside
// (fusedev.Conn.Aside, Collector.Identify and Refresh) must look its nodes up
// again afterwards. No handler touches the mount itself.
//
// The kernel checks permissions, against attributes that it may cache for
// cacheTime. When a request names a node that has gone since, the answer is
// ESTALE: the kernel then looks the path up afresh and tries once more.
//
// Any handler may be run again by the next worker, after a part or all of its
// effect on the store but none of its effect on the saved state
// (fusedev.Conn.Replayed). The kernel holds a directory's lock meanwhile, so what
// a replay finds under its name is its own work.
package fs

import (
	"errors"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
)

// cacheTime is how long the kernel may trust a name or attributes. It bounds
// how late a change made behind the mount's back shows.
const cacheTime = 100 * time.Millisecond

// Config is what the filesystem is made of.
type Config struct {
	Store     *store.Store
	Conn      *fusedev.Conn
	Collector *collector.Collector
	// Passthrough has the kernel do I/O on the store's files itself.
	Passthrough bool
	// Keep has the supervisor hold a copy of a node's fd, or drop it if fd is -1.
	Keep func(node uint64, fd int)
	// Control answers a reserved attribute that is not about a file: a get if
	// value is nil, else a set. It returns EOPNOTSUPP for one it does not know.
	Control func(caller fuse.Caller, attr string, value []byte) ([]byte, error)
}

// filesystem implements fuse.RawFileSystem and collector.Source.
type filesystem struct {
	fuse.RawFileSystem // ENOSYS for the rest, which the kernel then does itself
	Config

	root    *node
	nodes   map[uint64]*node
	names   map[link]*node // names[l] == n exactly when l is in n.links
	handles map[uint64]*node
	streams map[uint64]*stream

	pins      pins
	calls     proc.Calls
	retrying  map[uint32]struct{} // threads that were told ESTALE and will look up again
	ghosts    uint32              // made so far
	exchanged uint64              // the last RENAME_EXCHANGE request
	stateLost bool                // the kernel may know nodes that the table does not
}

// Filesystem is the filesystem as the daemon sees it.
type Filesystem = *filesystem

// New returns a filesystem that knows only its root.
func New(config Config) Filesystem {
	f := &filesystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), Config: config,
		nodes: map[uint64]*node{}, names: map[link]*node{}, handles: map[uint64]*node{},
		streams: map[uint64]*stream{}, retrying: map[uint32]struct{}{},
	}
	f.root = f.addNode(store.RootID, unix.S_IFDIR)
	f.root.fd = int32(config.Store.Root)
	f.Collector.Track(f.root, gc.Special, nil)
	return f
}

func (f *filesystem) String() string { return "shmgc" }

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
		if len(f.retrying) > 1024 {
			clear(f.retrying)
		}
		f.retrying[h.Pid] = struct{}{}
	}
	return fuse.Status(errno)
}

// slowly runs fn aside, or here if the user has too much waiting already. It is
// for work that takes a while but cannot be made to take for ever.
func (f *filesystem) slowly(fn func()) {
	if !f.Conn.Aside(fn) {
		fn()
	}
}
