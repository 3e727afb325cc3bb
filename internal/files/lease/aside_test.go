package lease

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

type directory struct {
	*testing.T
	path string
}

func (d directory) must(err error) {
	if d.Helper(); err != nil {
		d.Fatal(err)
	}
}

func (d directory) write(name, text string) {
	d.must(os.WriteFile(filepath.Join(d.path, name), []byte(text), 0o600))
}

func (d directory) place(name string, before func()) Place {
	var st unix.Stat_t
	d.must(unix.Lstat(filepath.Join(d.path, name), &st))
	return Place{Base: name, Inode: st.Ino, In: func(fn func(int) error) error {
		before()
		dir, err := os.Open(d.path)
		d.must(err)
		defer dir.Close()
		return fn(int(dir.Fd()))
	}}
}

// contents returns "name=text" for each file.
func (d directory) contents() (all []string) {
	entries, err := os.ReadDir(d.path)
	d.must(err)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(d.path, entry.Name()))
		d.must(err)
		all = append(all, entry.Name()+"="+string(text))
	}
	return all
}

// removeUntil removes a set of three, and dies before so many steps.
func (d directory) removeUntil(steps int) {
	defer func() { _ = recover() }()
	var r Removal
	for _, name := range []string{"db", "db-wal", "READY"} {
		d.write(name, "old")
		r.Add(nil, d.place(name, func() {
			if steps--; steps < 0 {
				panic("killed")
			}
		}))
	}
	d.must(r.SetAside(0))
	d.must(r.Finish())
}

func (d directory) settle() {
	var found []Place
	for _, file := range d.contents() {
		if name, _, _ := strings.Cut(file, "="); IsAlias(name) {
			found = append(found, d.place(name, func() {}))
		}
	}
	Recover(found, nil)
}

func TestRemovalThatIsCutShortLeavesAllOrNone(t *testing.T) {
	const toSetAside, toDecide, toFinish = 3, 4, 7
	for steps := range toFinish + 1 {
		d := directory{t, t.TempDir()}
		d.removeUntil(steps)
		d.settle()
		want := []string{"READY=old", "db=old", "db-wal=old"}
		if steps >= toDecide {
			want = nil
		}
		if got := d.contents(); !slices.Equal(got, want) {
			t.Errorf("after %d steps: %v", steps, got)
		}
	}
	d := directory{t, t.TempDir()}
	d.removeUntil(toSetAside)
	d.write("READY", "new")
	d.settle()
	if got := d.contents(); !slices.Equal(got, []string{"READY=new"}) {
		t.Errorf("after a restart: %v", got)
	}
}

func TestNobodyCanForgeTheDecision(t *testing.T) {
	d := directory{t, t.TempDir()}
	d.removeUntil(2)
	d.write(d.contents()[0][:len(aliasPrefix)+keyLength], "forged")
	d.settle()
	if got := d.contents(); !slices.Equal(got, []string{"READY=old", "db=old", "db-wal=old"}) {
		t.Errorf("left: %v", got)
	}
}
