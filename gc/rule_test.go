package gc

import (
	"testing"
	"time"
)

func TestKeeps(t *testing.T) {
	p := Policy{Keep: []string{"idx-*", "job/*.bin"}, KeepKeys: []uint32{7}, DefaultKeep: true}
	for path, want := range map[string]string{
		"idx-1": "keep=idx-*", "idx-dir/deep/file": "keep=idx-*", "sub/idx-1": "", "job/a.bin": "keep=job/*.bin", "job/a.txt": "",
		"bwactl": "default keep list: bwactl", "pod/libpod_lock": "default keep list: libpod_*lock*", "bwactl2": "",
	} {
		if got := p.Keeps(0, Facts{Paths: []string{"other", path}}); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	if p.Keeps(0, Facts{Key: 7}) == "" || p.Keeps(0, Facts{Key: 8}) != "" || p.Keeps(Plain, Facts{}) != "" {
		t.Error("keys or plain files are judged wrongly")
	}
	for _, flag := range []Flags{Pinned, Foreign, Unidentified, Special, Moved, Unclaimed} {
		if p.Keeps(flag, Facts{}) == "" {
			t.Errorf("flag %b keeps nothing", flag)
		}
	}
}

func TestMemory(t *testing.T) {
	m := Memory[int, string]{Window: time.Minute}
	for name := range MaxRemembered + 1 {
		m.Remember(name, "v", 0)
	}
	m.Forget(2)
	for _, c := range []struct {
		name int
		at   Time
		want bool
	}{{0, 0, false}, {1, 0, true}, {2, 0, false}, {MaxRemembered, 59 * time.Second, true}, {3, time.Minute, false}} {
		if _, got := m.Forgive(c.name, c.at); got != c.want {
			t.Errorf("name %d at %v: got %v", c.name, c.at, got)
		}
	}
}

func TestLoopIsRefusedButManyRanksAreNot(t *testing.T) {
	m := Memory[int, string]{Window: time.Minute}
	m.Remember(1, "", 0)
	for at := Time(0); at < 3*time.Second; at += time.Millisecond {
		if _, got := m.Forgive(1, at); got != (at < time.Second) {
			t.Fatalf("at %v: got %v", at, got)
		}
	}
	if _, ok := m.Forgive(1, 10*time.Second); !ok {
		t.Error("a later unlink is refused")
	}
}

func TestKilledScriptPassesItsDataOnWithAMarkerThatIsInDoubt(t *testing.T) {
	for _, doubt := range []Role{0, Unsure} {
		var m Machine[int, int]
		var login, script, python, touch Holder[int, int]
		var data, marker Object[int, int]
		for _, o := range []*Object[int, int]{&data, &marker} {
			o.Flags = Data
			m.Add(o, 0)
		}
		m.HoldAs(&data, &python, Maker)
		m.HoldAs(&marker, &touch, Maker|doubt)
		m.Ended(&python, Death[int, int]{End: Succeeded, Heir: &script}, 0)
		m.Ended(&touch, Death[int, int]{End: Succeeded, Heir: &script}, 0)
		m.Ended(&script, Death[int, int]{End: Killed, Heir: &login}, 0)
		if want := doubt != 0; login.Holds(&data) != want || login.Holds(&marker) != want {
			t.Errorf("doubt %d: the login holds the data: %v, the marker: %v", doubt, login.Holds(&data), login.Holds(&marker))
		}
	}
}

func TestEachObjectHasTheGraceOfItsOwnPolicy(t *testing.T) {
	var m Machine[int, int]
	var patient, plain, off Object[int, int]
	m.SetPolicy(Policy{Grace: time.Second}, 0)
	m.Govern(&patient, &Policy{Grace: time.Hour}, 0)
	m.Govern(&off, &Policy{Off: "it says so"}, 0)
	for _, o := range []*Object[int, int]{&patient, &plain, &off} {
		m.Add(o, 0)
		m.Judge(o, Facts{Use: Unused}, 0, false)
	}
	if m.Next(time.Second) != &plain || off.State() != Kept {
		t.Fatal("the wrong one is due first")
	}
	m.Drop(&plain)
	if at, _ := m.Deadline(); at != time.Hour {
		t.Errorf("the next is due at %v", at)
	}
	m.Govern(&patient, nil, time.Second)
	m.Govern(&off, nil, 2*time.Second)
	if m.Next(time.Second) != &patient || off.State() != Unchecked || m.Check() != nil {
		t.Error("a new policy is not in force")
	}
}
