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

type process = Holder[*thing, int]

// thing is the reference model of an object: the rule, written down naively.
type thing struct {
	object    Object[*thing, int]
	holders   []*process
	inUse     bool
	pinned    bool
	name      string
	freeSince Time // no holder has lived and nobody has used it since
	removed   bool

	plain       bool
	maker       *process
	passing     []*process // those of its holders that wrote or inherited it
	leftCleanly bool
	heirUnknown bool
	set         int // the same for the plain files that have been brought together
}

type world struct {
	m       Machine[*thing, int]
	now     Time
	policy  Policy
	things  []*thing
	holders []*process
	written map[*process]*thing // any plain file
}

func (w *world) isScratch(x *thing) bool { return x.name == "scratch" && len(w.policy.Scratch) > 0 }

// fellows returns x and the files of its set.
func (w *world) fellows(x *thing) []*thing {
	isFile := func(y *thing) bool { return y.plain && !y.removed && !w.isScratch(y) }
	return slices.DeleteFunc(slices.Clone(w.things), func(y *thing) bool { return y != x && (!isFile(x) || !isFile(y) || x.set != y.set) })
}

func (w *world) join(x, y *thing) {
	from := y.set
	for _, z := range w.things {
		if z.set == from {
			z.set = x.set
		}
	}
}

// waits returns for how long x must have been free before it goes, or false if it stays.
func (w *world) waits(x *thing) (expiry Time, goes bool) {
	if len(x.holders) > 0 || x.inUse || x.pinned || x.name == "keep" && len(w.policy.Keep) > 0 || x.heirUnknown {
		return 0, false
	}
	byPolicy := x.plain && (w.policy.KeepPlain || w.policy.CrashedOnly) || x.leftCleanly && w.policy.CrashedOnly
	if byPolicy && !w.isScratch(x) {
		return w.policy.Expire, w.policy.Expire > 0
	}
	return 0, true
}

func (w *world) mayGo(x *thing, inTheWay bool) bool {
	return !slices.ContainsFunc(w.fellows(x), func(y *thing) bool {
		wait, goes := w.waits(y)
		if !inTheWay {
			wait = max(wait, w.policy.Grace)
		}
		return !goes || w.now-y.freeSince < wait
	})
}

func (x *thing) facts(t *rapid.T) Facts {
	facts := Facts{Use: Unused, Paths: []string{x.name}, Bytes: 10}
	if x.inUse {
		facts.Use = rapid.SampledFrom([]Use{InUse, Announced}).Draw(t, "use")
	}
	return facts
}

// remove fails unless these things may go now, and leave no part of a set.
func (w *world) remove(t *rapid.T, inTheWay bool, all ...*thing) {
	for _, x := range all {
		isPart := slices.ContainsFunc(w.fellows(x), func(y *thing) bool { return !slices.Contains(all, y) })
		if isPart || !w.mayGo(x, inTheWay) || w.policy.DryRun {
			t.Fatalf("removed at %v, as a part of its set: %v: %+v", w.now, isPart, x)
		}
	}
	for _, x := range all {
		x.removed = true
		w.m.Drop(&x.object)
	}
}

func (w *world) judge(t *rapid.T, x *thing, inTheWay bool) {
	if w.m.Judge(&x.object, x.facts(t), w.now, inTheWay) == Remove {
		w.remove(t, inTheWay, x)
	}
}

// round is a Round, between whose steps somebody may open a file.
func (w *world) round(t *rapid.T, x *thing, inTheWay, isDisturbed bool) {
	r := w.m.Begin(&x.object, inTheWay)
	if r == nil {
		return
	}
	var files []*thing
	for _, o := range r.Members {
		goesOn := w.m.Confirm(r, o, o.Value.facts(t), w.now)
		if isDisturbed && rapid.IntRange(0, 9).Draw(t, "disturbance") == 9 {
			w.hold(t, w.pick(t), Writer)
		}
		if !goesOn || !w.m.Undisturbed(r) {
			w.m.Abandon(r, w.now)
			return
		}
	}
	for _, o := range r.Files {
		files = append(files, o.Value)
	}
	if !w.policy.DryRun && len(files) > 0 {
		w.m.Condemn(&files[0].object)
		w.remove(t, inTheWay, files...)
	}
}

// pass lets time pass, with every check made when it is due.
func (w *world) pass(t *rapid.T, d Time, isDisturbed bool) {
	end := w.now + d
	for at, ok := w.m.Deadline(); ok && at <= end; at, ok = w.m.Deadline() {
		w.now = max(w.now, at)
		o := w.m.Next(w.now)
		if isDone, isDue := w.m.Ripen(o); isDue {
			w.round(t, o.Value, false, isDisturbed)
		} else if !isDone {
			w.judge(t, o.Value, false)
		}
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

func (w *world) hold(t *rapid.T, x *thing, role Role) *process {
	i := rapid.IntRange(0, len(w.holders)).Draw(t, "holder")
	if i == len(w.holders) {
		w.holders = append(w.holders, &process{Value: i})
	}
	h := w.holders[i]
	w.m.HoldAs(&x.object, h, role)
	x.add(h, role != Opener)
	if x.plain && role != Opener {
		if earlier := w.written[h]; earlier != nil {
			w.join(earlier, x)
		}
		w.written[h] = x
	}
	return h
}

func (x *thing) add(h *process, passing bool) {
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
			x.heirUnknown = x.heirUnknown || d.HeirUnknown
			if d.Heir != nil {
				x.add(d.Heir, true)
			}
		}
		x.leftCleanly = x.leftCleanly || (len(x.holders) == 0 || h == x.maker) && (d.End == Unknown || d.End == Succeeded)
	}
}

func drawPolicy(t *rapid.T) Policy {
	sometimes := func(what string) bool { return rapid.IntRange(0, 3).Draw(t, what) == 3 }
	return Policy{
		Grace: Time(rapid.IntRange(0, 3).Draw(t, "grace")) * time.Second, DryRun: sometimes("dry"),
		Keep:      rapid.SampledFrom([][]string{nil, {"k*"}}).Draw(t, "keep"),
		Scratch:   rapid.SampledFrom([][]string{nil, {"s*"}}).Draw(t, "scratch"),
		Expire:    rapid.SampledFrom([]Time{0, time.Second, 5 * time.Second}).Draw(t, "expire"),
		KeepPlain: sometimes("keep_plain"), CrashedOnly: sometimes("crashed"),
	}
}

func (w *world) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"create": func(t *rapid.T) {
			x := &thing{name: rapid.SampledFrom([]string{"a", "b", "keep", "scratch"}).Draw(t, "name"), set: len(w.things)}
			x.object.Value, w.things = x, append(w.things, x)
			x.plain, x.object.Flags = rapid.IntRange(0, 3).Draw(t, "plain") > 0, Creation{Read: true, Write: true, InRoot: true}.Flags()
			if !x.plain {
				x.object.Flags = x.object.Flags.Sized()
			}
			w.m.Add(&x.object, w.now)
			w.m.Named(&x.object, Facts{Paths: []string{x.name}})
			x.maker = w.hold(t, x, Maker)
		},
		"open":  func(t *rapid.T) { w.hold(t, w.pick(t), Opener) },
		"write": func(t *rapid.T) { w.hold(t, w.pick(t), Writer) },
		"join": func(t *rapid.T) {
			if x, y := w.pick(t), w.pick(t); x.plain && y.plain {
				w.m.Join(&x.object, &y.object)
				w.join(x, y)
			}
		},
		"die": func(t *rapid.T) {
			for len(w.holders) > 0 && rapid.IntRange(0, 3).Draw(t, "another") > 0 {
				w.die(t, rapid.IntRange(0, len(w.holders)-1).Draw(t, "holder"))
			}
		},
		// A mapping can only come from a holder, by fork or a passed descriptor. Its end is announced.
		"map": func(t *rapid.T) {
			x := w.pick(t)
			x.inUse = x.inUse || len(x.holders) > 0
		},
		"unmap": func(t *rapid.T) {
			if x := w.pick(t); x.inUse {
				x.inUse, x.freeSince = false, w.now
				w.m.Changed(&x.object, w.now)
			}
		},
		"pin": func(t *rapid.T) {
			x := w.pick(t)
			x.pinned = !x.pinned
			w.m.SetFlags(&x.object, x.object.Flags^Pinned, w.now)
		},
		"unlink": func(t *rapid.T) {
			x := w.pick(t)
			x.removed = true
			w.m.Drop(&x.object)
		},
		"reclaim": func(t *rapid.T) {
			if x := w.pick(t); x.object.InSet() && x.object.State() != Held && x.object.State() != Kept {
				w.round(t, x, true, true)
			} else {
				w.judge(t, x, true)
			}
		},
		"wait": func(t *rapid.T) { w.pass(t, Time(rapid.IntRange(0, 3000).Draw(t, "ms"))*time.Millisecond, true) },
		"remount": func(t *rapid.T) {
			w.policy = drawPolicy(t)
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

func TestNothingLiveIsRemovedNoSetIsSplitAndEverythingDeadGoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{written: map[*process]*thing{}, policy: drawPolicy(t)}
		w.m.SetPolicy(w.policy, w.now)
		t.Repeat(w.actions())
		w.policy.DryRun = false
		w.m.SetPolicy(w.policy, w.now)
		w.pass(t, time.Minute, false)
		for _, x := range w.things {
			if !x.removed && w.mayGo(x, false) {
				t.Fatalf("left: %+v", x)
			}
		}
	})
}
