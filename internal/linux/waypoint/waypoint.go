// Package waypoint reaches into a tree of any depth. The kernel refuses a path
// beyond PATH_MAX, and walks each from its start. So every so many levels a
// directory is kept open as a waypoint, from which the rest of a path is short.
package waypoint

import (
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// The next waypoint comes after so many levels or bytes.
const (
	maxLevels = 32
	maxBytes  = 2048
)

// Split cuts a clean, relative path after its last waypoint, which is never the
// path itself. A prefix is empty, as for any path of common depth, or ends in a slash.
func Split(path string) (prefix, rest string) {
	rest = path
	for n := step(rest); n > 0; n = step(rest) {
		rest = rest[n:]
	}
	return path[:len(path)-len(rest)], rest
}

// step returns the length of path up to its first waypoint, or 0 if it has none.
func step(path string) (length int) {
	for levels := 0; levels < maxLevels && length < maxBytes; levels++ {
		slash := strings.IndexByte(path[length:], '/')
		if slash < 0 {
			return 0
		}
		length += slash + 1
	}
	return length
}

// Chain keeps open the waypoints that lead to the prefix that was last asked for,
// and no others. A walk that goes depth first therefore opens each about once.
type Chain struct {
	mu      sync.Mutex
	links   []link // the first is the root
	resolve uint64
}

type link struct {
	prefix string
	fd     int
}

// NewChain returns a chain that starts at the open directory root, which stays
// the caller's. resolve has the RESOLVE_ flags of openat2 for each step.
func NewChain(root int, resolve uint64) *Chain {
	return &Chain{links: []link{{"", root}}, resolve: resolve}
}

// At calls use with the directory at a prefix that Split gave. use must not call the chain.
func (c *Chain) At(prefix string, use func(dir int) error) error {
	c.mu.Lock()
	dir, err := c.moveTo(prefix)
	if prefix == "" { // the root stays open, so callers need not take turns
		c.mu.Unlock()
	} else {
		defer c.mu.Unlock()
	}
	if err != nil {
		return err
	}
	return use(dir)
}

// Open opens a path below the root.
func (c *Chain) Open(path string, flags uint64) (fd int, err error) {
	prefix, rest := Split(path)
	fd = -1
	err = c.At(prefix, func(dir int) error {
		fd, err = c.open(dir, rest, flags)
		return err
	})
	return fd, err
}

// Close closes the waypoints.
func (c *Chain) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retreatTo("")
}

func (c *Chain) open(dir int, path string, flags uint64) (int, error) {
	return unix.Openat2(dir, path, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: c.resolve})
}

func (c *Chain) last() link { return c.links[len(c.links)-1] }

// retreatTo closes the waypoints that do not lead to prefix.
func (c *Chain) retreatTo(prefix string) {
	for !strings.HasPrefix(prefix, c.last().prefix) {
		unix.Close(c.last().fd)
		c.links = c.links[:len(c.links)-1]
	}
}

func (c *Chain) moveTo(prefix string) (int, error) {
	c.retreatTo(prefix)
	for c.last().prefix != prefix {
		start := len(c.last().prefix)
		end := start + step(prefix[start:])
		fd, err := c.open(c.last().fd, prefix[start:end], unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return -1, err
		}
		c.links = append(c.links, link{prefix[:end], fd})
	}
	return c.last().fd, nil
}
