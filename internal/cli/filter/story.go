package filter

import (
	"fmt"
	"os"
	"path"
	"strings"

	"shmgc/internal/control"
	"shmgc/internal/linux/mounts"
)

// Story chooses the events of one name, which need not exist any more.
type Story struct {
	// Dir is a directory whose daemon is to be asked.
	Dir string
	// Name is as events have it, or a glob. It is empty for the whole mount.
	Name string
	// Path is where the name would be found. It is empty for a segment.
	Path string
}

// StoryOf returns the Story of a path. A segment, and a bare name that is on no
// mount, are looked for at defaultDir.
func StoryOf(arg, defaultDir string) (Story, error) {
	if strings.HasPrefix(arg, "sysv:") {
		return Story{Dir: control.Widen(defaultDir), Name: arg}, nil
	}
	story, err := storyOfPath(arg)
	if _, missing := os.Lstat(arg); err != nil && missing != nil && !strings.Contains(arg, "/") {
		if inDefault, err := storyOfPath(defaultDir + "/" + arg); err == nil {
			return inDefault, nil
		}
	}
	return story, err
}

// StoryEverywhere returns the Story of a name in any container, which has its tmpfs at dir.
func StoryEverywhere(arg, dir string) (Story, error) {
	name := path.Clean(arg)
	if name == dir {
		return Story{}, nil
	}
	name = strings.TrimPrefix(name, dir+"/")
	if path.IsAbs(name) || name == "." {
		return Story{}, fmt.Errorf("with --where, name a file as the container sees it, such as %s/index, and not %q", dir, arg)
	}
	return Story{Name: name}, nil
}

func storyOfPath(arg string) (Story, error) {
	dir, below := arg, ""
	place, err := mounts.At(dir)
	for err != nil && dir != path.Dir(dir) {
		dir = path.Clean(dir)
		dir, below = path.Dir(dir), path.Join(path.Base(dir), below)
		place, err = mounts.At(dir)
	}
	if err != nil || control.Ping(dir) != nil {
		return Story{Dir: arg}, control.Ping(arg) // whose error names what was typed
	}
	if place.Top && below == "" {
		return Story{Dir: dir}, nil
	}
	_, inStore := control.Locate(place)
	return Story{Dir: dir, Name: path.Join(inStore, below), Path: path.Join(dir, below)}, nil
}

// Event reports whether an event is about the name, or about something below it.
func (s Story) Event(e control.Event) bool {
	name := e.Exact()
	if tail, isCut := strings.CutPrefix(name, "..."); s.Name == "" || isCut && len(tail) > 255 && strings.HasSuffix(s.Name, tail) {
		return true
	}
	for end := len(name); end > 0; end = strings.LastIndexByte(name[:end], '/') {
		if matches, _ := path.Match(s.Name, name[:end]); matches || name[:end] == s.Name {
			return true
		}
	}
	return false
}
