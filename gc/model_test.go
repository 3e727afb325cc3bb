package gc

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// The histories are the same each time, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

// thing is the reference model of an object: the rule, written down naively.
type thing struct {
	object    Object[*thing, int]
	holders   []*Holder[*thing, int]
	inUse     bool
	pinned    bool
	name      string
	freeSince Time // no holder has lived and nobody has used it since
	removed   bool

	plain       bool
	passing     []*Holder[*thing, int] // those of its holders that made or inherited it
	makerExited bool
	leftCleanly bool
	heirUnknown bool
}

type world struct {
	m       Machine[*thing, int]
	now     Time
	policy  Policy
	things  []*thing
	holders []*Holder[*thing, int]
}

func (w *world) garbage(x *thing) bool {
	kept := x.pinned || x.name == "keep" && len(w.policy.Keep) > 0 || x.heirUnknown ||
		x.plain && (w.policy.KeepPlain || w.policy.CrashedOnly) || x.leftCleanly && !x.plain && w.policy.CrashedOnly
	return len(x.holders) == 0 && !x.inUse && !kept
}

func (w *world) judge(t *rapid.T, x *thing, inTheWay bool) {
	facts := Facts{Use: Unused, Paths: []string{x.name}, Bytes: 10}
	if x.inUse {
		facts.Use = rapid.SampledFrom([]Use{InUse, Unconfirmed}).Draw(t, "use")
	}
	verdict := w.m.Judge(&x.object, facts, w.now, inTheWay)
	may := w.garbage(x) && (inTheWay || w.now-x.freeSince >= w.policy.Grace)
	switch {
	case verdict != Leave && !may, verdict == Remove && w.policy.DryRun:
		t.Fatalf("verdict %v at %v on %+v", verdict, w.now, x)
	case verdict != Remove && inTheWay && may && !w.policy.DryRun:
		t.Fatalf("not reclaimed: %+v", x)
	case verdict == Remove:
		x.removed = true
		w.m.Drop(&x.object)
	}
}

// pass lets time pass, with every check made when it is due.
func (w *world) pass(t *rapid.T, d Time) {
	end := w.now + d
	for at, ok := w.m.Deadline(); ok && at <= end; at, ok = w.m.Deadline() {
		w.now = max(w.now, at)
		w.judge(t, w.m.Next(w.now).Value, false)
	}
	w.now = end
}

func (w *world) pick(t *rapid.T) *thing {
	present := slices.DeleteFunc(slices.Clone(w.things), func(x *thing) bool { return x.removed })
	if len(present) == 0 {
		t.Skip("there is nothing")
	}
	return present[rapid.IntRange(0, len(present)-1).Draw(t, "thing")]
}

func (w *world) hold(t *rapid.T, x *thing, role Role) {
	i := rapid.IntRange(0, len(w.holders)).Draw(t, "holder")
	if i == len(w.holders) {
		w.holders = append(w.holders, &Holder[*thing, int]{Value: i})
	}
	w.m.HoldAs(&x.object, w.holders[i], role)
	x.add(w.holders[i], role != Opener)
}

func (x *thing) add(h *Holder[*thing, int], passing bool) {
	if !slices.Contains(x.holders, h) {
		x.holders = append(x.holders, h)
	}
	if passing {
		x.passing = append(x.passing, h)
	}
}

func (w *world) die(t *rapid.T, i int) {
	h := w.holders[i]
	w.holders = slices.Delete(w.holders, i, i+1)
	d := Death[*thing, int]{End: rapid.SampledFrom([]End{Unknown, Succeeded, Failed, Killed}).Draw(t, "end")}
	switch heir := rapid.IntRange(-2, len(w.holders)-1).Draw(t, "heir"); heir {
	case -2:
		d.HeirUnknown = true
	case -1:
	default:
		d.Heir = w.holders[heir]
	}
	w.m.Ended(h, d, w.now)
	for _, x := range w.things {
		i := slices.Index(x.holders, h)
		if i < 0 {
			continue
		}
		x.holders, x.freeSince = slices.Delete(x.holders, i, i+1), w.now
		if x.plain && d.End != Killed && slices.Contains(x.passing, h) {
			x.makerExited, x.heirUnknown = true, x.heirUnknown || d.HeirUnknown
			if d.Heir != nil {
				x.add(d.Heir, true)
			}
		}
		x.leftCleanly = x.leftCleanly || len(x.holders) == 0 && (d.End == Unknown || d.End == Succeeded)
	}
}

func (w *world) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"create": func(t *rapid.T) {
			x := &thing{name: rapid.SampledFrom([]string{"a", "b", "keep"}).Draw(t, "name")}
			x.object.Value, w.things = x, append(w.things, x)
			x.plain, x.object.Flags = rapid.Bool().Draw(t, "plain"), Creation{Read: true, Write: true, InRoot: true}.Flags()
			if !x.plain {
				x.object.Flags = x.object.Flags.Sized()
			}
			w.m.Add(&x.object, w.now)
			w.hold(t, x, Maker)
		},
		"open":  func(t *rapid.T) { w.hold(t, w.pick(t), Opener) },
		"write": func(t *rapid.T) { w.hold(t, w.pick(t), Maker) },
		"die": func(t *rapid.T) {
			if len(w.holders) > 0 {
				w.die(t, rapid.IntRange(0, len(w.holders)-1).Draw(t, "holder"))
			}
		},
		// A mapping can only come from a holder, by fork or a passed descriptor. Its end is silent.
		"map": func(t *rapid.T) {
			x := w.pick(t)
			x.inUse = x.inUse || len(x.holders) > 0
		},
		"unmap": func(t *rapid.T) {
			if x := w.pick(t); x.inUse {
				x.inUse, x.freeSince = false, w.now
			}
		},
		"pin": func(t *rapid.T) {
			x := w.pick(t)
			x.pinned, x.object.Flags = !x.pinned, x.object.Flags^Pinned
			w.m.Changed(&x.object, w.now)
		},
		"unlink": func(t *rapid.T) {
			x := w.pick(t)
			x.removed = true
			w.m.Drop(&x.object)
		},
		"reclaim": func(t *rapid.T) { w.judge(t, w.pick(t), true) },
		"wait":    func(t *rapid.T) { w.pass(t, Time(rapid.IntRange(0, 3000).Draw(t, "ms"))*time.Millisecond) },
		"remount": func(t *rapid.T) {
			w.policy = Policy{
				Grace: Time(rapid.IntRange(0, 3).Draw(t, "grace")) * time.Second, DryRun: rapid.IntRange(0, 3).Draw(t, "dry") == 3,
				Keep:      rapid.SampledFrom([][]string{nil, {"k*"}}).Draw(t, "keep"),
				KeepPlain: rapid.IntRange(0, 3).Draw(t, "keep_plain") == 3, CrashedOnly: rapid.IntRange(0, 3).Draw(t, "crashed") == 3,
			}
			w.m.SetPolicy(w.policy, w.now)
		},
		"": func(t *rapid.T) {
			if err := w.m.Check(); err != nil {
				t.Fatal(err)
			}
			for _, h := range w.holders {
				if err := h.Check(); err != nil {
					t.Fatal(err)
				}
			}
			if bytes, count := w.m.Spare(); bytes != 10*int64(count) {
				t.Fatalf("%d orphans spare %d bytes", count, bytes)
			}
			for _, x := range w.things {
				if held := len(x.holders) > 0 && !x.removed; held != (x.object.State() == Held) {
					t.Fatalf("state %v for %+v", x.object.State(), x)
				}
			}
		},
	}
}

func TestNothingLiveIsRemovedAndEverythingDeadIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{}
		t.Repeat(w.actions())
		w.policy.DryRun = false
		w.m.SetPolicy(w.policy, w.now)
		w.pass(t, w.policy.Grace+time.Second) // the longest back-off
		for _, x := range w.things {
			if w.garbage(x) && !x.removed {
				t.Fatalf("left: %+v", x)
			}
		}
	})
}
