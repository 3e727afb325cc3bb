package files

import (
	"log/slog"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"shmgc/gc"
	"shmgc/internal/base/quota"
	"shmgc/internal/collector"
	"shmgc/internal/files/store"
	"shmgc/internal/history"
	"shmgc/internal/holders"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/statetest"
)

type noEngine struct{}

func (noEngine) LetGo(*Node) {}
func (noEngine) Stale(*Node) {}

// fixture is a table of an ordinary directory, which is found by name as in a user namespace.
type fixture struct {
	*Table
	t   *testing.T
	dir string
}

func newFixture(t *testing.T, dir string) fixture {
	root, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(root) })
	config := Config{Store: store.New(root), State: statetest.New(t), Engine: noEngine{}}
	config.Store.ByID = false
	config.Holders, err = holders.New(holders.Config{State: config.State, Mode: "family", Descriptors: quota.New(10)})
	if err != nil {
		t.Fatal(err)
	}
	config.History = history.New(config.State, config.Holders, slog.New(slog.DiscardHandler))
	config.Collector = collector.New(config.State, config.Holders, config.History)
	return fixture{New(config), t, dir}
}

func (f fixture) must(err error) {
	if f.t.Helper(); err != nil {
		f.t.Fatal(err)
	}
}

// make makes a directory, or a file whose maker is dead, as if a client had.
func (f fixture) make(dir *Node, base string, isDir bool) *Node {
	path, _ := f.Path(Name{dir, base})
	if path = f.dir + "/" + path; isDir {
		f.must(os.Mkdir(path, 0o700))
	} else {
		f.must(os.WriteFile(path, nil, 0o600))
	}
	var st unix.Stat_t
	f.must(unix.Lstat(path, &st))
	n := f.Made(st.Ino, &st, Name{dir, base}, gc.Act{}, nil)
	f.config.Collector.SetFlags(&n.Object, 0)
	return n
}

func (f fixture) paths() (all []string) {
	for name := range maps.Keys(f.names) {
		path, _ := f.Path(name)
		all = append(all, path)
	}
	slices.Sort(all)
	return all
}

func TestPathsFollowADirectoryAndCarryItsPin(t *testing.T) {
	f := newFixture(t, t.TempDir())
	outer := f.make(f.Root, "outer", true)
	inner := f.make(f.Root, "inner", true)
	file := f.make(inner, "file", false)
	f.must(f.Pin(outer.ID, true, nil, 0))
	if path, flags := f.Path(file.Names[0]); path != "inner/file" || flags != 0 {
		t.Errorf("before: %s, %b", path, flags)
	}
	f.DropName(inner.Names[0])
	if _, flags := f.Path(file.Names[0]); flags != gc.Moved {
		t.Errorf("with no way to the root: %b", flags)
	}
	f.Renamed(inner, Name{outer, "moved"})
	if path, flags := f.Path(file.Names[0]); path != "outer/moved/file" || flags != gc.Pinned {
		t.Errorf("after: %s, %b", path, flags)
	}
}

func TestResolveBelievesTheStore(t *testing.T) {
	f := newFixture(t, t.TempDir())
	file := f.make(f.Root, "name", false)
	f.must(os.Rename(f.dir+"/name", f.dir+"/elsewhere"))
	f.must(os.WriteFile(f.dir+"/name", nil, 0o600))
	var st unix.Stat_t
	if _, n, err := f.Resolve(store.RootID, "name", &st); err != nil || n == file || n.Flags&gc.Foreign == 0 {
		t.Errorf("the new file: %+v (%v)", n, err)
	}
	if _, n, err := f.Resolve(store.RootID, "elsewhere", &st); err != nil || n != file || n.Flags&gc.Moved == 0 || len(n.Names) != 1 {
		t.Errorf("the old file: %+v (%v)", n, err)
	}
}

func TestAFileGoesWithAllItsNamesOrStays(t *testing.T) {
	f := newFixture(t, t.TempDir())
	known, unknown, open := f.make(f.Root, "known", false), f.make(f.Root, "unknown", false), f.make(f.Root, "open", false)
	f.must(os.Link(f.dir+"/known", f.dir+"/known-too"))
	f.GainedName(known, Name{f.Root, "known-too"})
	f.must(os.Link(f.dir+"/unknown", f.dir+"/unknown-too"))
	user, err := os.Open(f.dir + "/open")
	f.must(err)
	defer user.Close()
	for _, n := range []*Node{known, unknown, open} {
		if removed := f.config.Collector.Reclaim(&n.Object, proc.Thread{}); removed != (n == known) {
			t.Errorf("%+v: removed is %v", n, removed)
		}
	}
	if left, _ := os.ReadDir(f.dir); len(left) != 3 || !slices.Equal(f.paths(), []string{"open", "unknown"}) {
		t.Errorf("the store has %v and the table %v", left, f.paths())
	}
}

func TestSuccessorHasTheSameNames(t *testing.T) {
	f := newFixture(t, t.TempDir())
	f.config.State.Rewrite()
	dir := f.make(f.Root, "dir", true)
	f.make(f.make(dir, "below", true), "deep", false)
	f.Drop(f.make(dir, "dropped", false))
	appended := statetest.Saved(t, f.config.State)
	f.config.State.Rewrite()
	for _, log := range [][]byte{appended, statetest.Saved(t, f.config.State)} {
		next := newFixture(t, f.dir)
		f.must(next.config.State.Restore(log, false))
		if want := []string{"dir", "dir/below", "dir/below/deep"}; !slices.Equal(next.paths(), want) {
			t.Errorf("got %v", next.paths())
		}
	}
}
