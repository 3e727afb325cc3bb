package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/linux/waypoint"
)

// AttrListPage is for a watcher what AttrList is for a mount. The request's Value
// is a Bookmark, and the reply a WatchedPage of the caller's files below the inode.
const AttrListPage = "system.shmgc.list-page"

// Bookmark is a place in a watcher's listing. Its zero value is the start.
type Bookmark struct{ Filesystem, Dir, Offset uint64 }

// WatchedPage is one reply to AttrListPage.
type WatchedPage struct {
	Items []Entry
	Next  Bookmark
	Done  bool
}

// List returns everything below dir that the caller may list, named relative
// to dir, and the tracked segments.
func List(dir string) ([]Entry, error) {
	all := []Entry{}
	if err := Walk(dir, func(e Entry) { all = append(all, e) }); err != nil {
		return nil, err
	}
	return all, nil
}

// Walk calls visit for each entry that List would return, and keeps none.
func Walk(dir string, visit func(Entry)) error {
	if err := Ping(dir); err != nil {
		return err
	}
	err := walkWatched(dir, visit)
	if errors.Is(err, ErrNotMount) { // it is no watcher
		err = walkMount(dir, visit)
	}
	if err == nil {
		_, err = eachItem(dir, AttrSegments, 0, visit)
	}
	return err
}

func walkWatched(dir string, visit func(Entry)) error {
	for page := (WatchedPage{}); !page.Done; {
		at, _ := json.Marshal(page.Next) // numbers only
		value, err := askWatcher(dir, Request{Attr: AttrListPage, Value: string(at)})
		if err == nil {
			page = WatchedPage{}
			err = json.Unmarshal(value, &page)
		}
		if err != nil {
			return explain(dir, err)
		}
		for _, e := range page.Items {
			visit(e)
		}
	}
	return nil
}

// walkMount lists a mount, one directory at a time and depth first.
func walkMount(dir string, visit func(Entry)) error {
	root, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return explain(dir, err)
	}
	defer unix.Close(root)
	waypoints := waypoint.NewChain(root, unix.RESOLVE_NO_SYMLINKS)
	defer waypoints.Close()
	for todo := []string{""}; len(todo) > 0; {
		below := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		prefix, rest := waypoint.Split(below)
		err := waypoints.At(prefix, func(fd int) error {
			start := dir
			if prefix != "" {
				start = "/proc/self/fd/" + strconv.Itoa(fd)
			}
			_, err := eachItem(start+"/"+rest, AttrList, 0, func(e Entry) {
				e.Name = NameOf(strings.TrimPrefix(below+"/"+e.Exact(), "/"))
				if e.Type == "directory" {
					todo = append(todo, e.Exact())
				}
				visit(e)
			})
			return err
		})
		if err != nil && below == "" {
			return err
		} else if err != nil && !isOutOfReach(err) {
			return fmt.Errorf("list all that is below %s: %w", text.Escape(dir), err)
		}
	}
	return nil
}

// isOutOfReach reports whether a subdirectory could not be listed because it is
// closed to the caller, has another filesystem on it, or is gone by now.
func isOutOfReach(err error) bool {
	reasons := []error{os.ErrPermission, ErrNotMount, unix.ENOENT, unix.ESTALE, unix.ENOTDIR, unix.ELOOP}
	return slices.ContainsFunc(reasons, func(reason error) bool { return errors.Is(err, reason) })
}
