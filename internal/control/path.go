package control

import (
	"path"
	"strings"

	"shmgc/internal/daemon/link"
	"shmgc/internal/linux/mounts"
)

// Locate returns the path of a directory from the root of its filesystem, and
// from the root of the store, which is how a daemon names it. The two differ
// where the top of a mount is link.Top. Neither starts with a slash.
func Locate(place mounts.Place) (inFilesystem, inStore string) {
	below := strings.TrimPrefix(place.Path, place.Mount.Mountpoint)
	root := place.Mount.Root
	if place.Mount.FSType == FSType && strings.HasPrefix(root+"/", "/"+link.Top+"/") {
		root = strings.TrimPrefix(root, "/"+link.Top)
	}
	return path.Join("/", place.Mount.Root, below)[1:], path.Join("/", root, below)[1:]
}
