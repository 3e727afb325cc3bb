package files

import (
	"os"
	"testing"
	"time"

	"shmgc/gc"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// isMoved reports whether an inspection of a file finds its directory out of place.
func (f fixture) isMoved(file *Node) bool {
	return f.verifiedFacts(file, file.Names).Flags&gc.Moved != 0
}

// stayRecent has the last walk be built on however slow the test is.
func (f fixture) stayRecent() { f.walk.began = state.Now() + time.Hour }

func TestStepFromTheLastWalkFindsAMovedNeighbour(t *testing.T) {
	f := newFixture(t, t.TempDir())
	outer := f.make(f.Root, "outer", true)
	inner, other := f.make(outer, "inner", true), f.make(f.Root, "other", true)
	inOuter, inInner, inOther := f.make(outer, "file", false), f.make(inner, "file", false), f.make(other, "file", false)
	for _, file := range []*Node{inOuter, inInner, inOuter, inOther, inOuter} {
		if f.isMoved(file) {
			t.Fatalf("%+v is in place", file)
		}
		f.stayRecent()
	}
	f.must(os.Rename(f.dir+"/outer/inner", f.dir+"/kept"))
	f.must(os.Mkdir(f.dir+"/outer/inner", 0o700))
	f.must(os.Rename(f.dir+"/other", f.dir+"/kept-too"))
	if f.isMoved(inOuter) || !f.isMoved(inInner) || !f.isMoved(inOther) {
		t.Error("a directory that was moved counts as in place, or the reverse")
	}
}

func TestStepUpFindsAParentThatWasExchanged(t *testing.T) {
	f := newFixture(t, t.TempDir())
	outer := f.make(f.Root, "outer", true)
	inOuter, inInner := f.make(outer, "file", false), f.make(f.make(outer, "inner", true), "file", false)
	if f.isMoved(inInner) {
		t.Fatal("it is in place")
	}
	f.stayRecent()
	f.must(os.Rename(f.dir+"/outer", f.dir+"/kept"))
	f.must(os.Mkdir(f.dir+"/outer", 0o700))
	f.must(os.Rename(f.dir+"/kept/inner", f.dir+"/outer/inner"))
	if !f.isMoved(inOuter) {
		t.Error("the move was missed")
	}
}

func TestWalkThatFindsAMoveEndsTheLastOne(t *testing.T) {
	f := newFixture(t, t.TempDir())
	outer := f.make(f.Root, "outer", true)
	one, two := f.make(f.make(outer, "one", true), "file", false), f.make(f.make(outer, "two", true), "file", false)
	if f.isMoved(one) {
		t.Fatal("it is in place")
	}
	f.stayRecent()
	f.must(os.Rename(f.dir+"/outer", f.dir+"/kept"))
	if !f.isMoved(two) || !f.isMoved(one) {
		t.Error("the move was missed")
	}
}

func TestCondemnedFileGoesWithItsSetWhereverItIsMoved(t *testing.T) {
	f := newFixture(t, t.TempDir())
	file := f.make(f.make(f.Root, "staging", true), "file", false)
	f.must(os.Rename(f.dir+"/staging", f.dir+"/other"))
	if !f.isMoved(file) {
		t.Error("the move was missed")
	}
	if f.config.Collector.SetFlags(&file.Object, gc.Condemned); f.isMoved(file) {
		t.Error("a part of the set would stay")
	}
}

func TestSetWhoseGraceEndsBuildsOnNoEarlierWalk(t *testing.T) {
	f := newFixture(t, t.TempDir())
	c := f.config.Collector
	file, fellow := f.make(f.make(f.Root, "staging", true), "file", false), f.make(f.Root, "fellow", false)
	c.SetFlags(&fellow.Object, gc.Data)
	c.SetFlags(&file.Object, gc.Data)
	c.Join(&file.Object, &fellow.Object)
	before := state.Now()
	c.Start()
	defer f.config.State.Do(c.Pause)
	for isGone := false; !isGone; time.Sleep(time.Millisecond) {
		if state.Now()-before > time.Minute {
			t.Fatal("the set stays")
		}
		f.config.State.Do(func() { isGone = !file.Tracked() && !fellow.Tracked() })
	}
	f.config.State.Do(func() {
		if c.Asked() < before {
			t.Error("a walk from before its check could have been built on")
		}
	})
}

func TestLastWalkIsNotBuiltOnAfterAChange(t *testing.T) {
	changes := map[string]func(f fixture, file, fellow *Node){
		"the file was used":  func(f fixture, file, _ *Node) { f.config.Collector.Changed(&file.Object) },
		"its set was used":   func(f fixture, _, fellow *Node) { f.config.Collector.Changed(&fellow.Object) },
		"the policy changed": func(f fixture, _, _ *Node) { f.config.Collector.SetPolicy(gc.Policy{}) },
		"a reclaim began": func(f fixture, _, _ *Node) {
			f.config.Collector.Reclaim(&f.make(f.Root, "in-the-way", false).Object, proc.Thread{})
		},
		"time has passed": func(fixture, *Node, *Node) { time.Sleep(walkLife) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, t.TempDir())
			file, fellow := f.make(f.make(f.Root, "staging", true), "file", false), f.make(f.Root, "fellow", false)
			f.config.Collector.SetFlags(&fellow.Object, gc.Data)
			f.config.Collector.SetFlags(&file.Object, gc.Data)
			f.config.Collector.Join(&file.Object, &fellow.Object)
			if f.isMoved(file) {
				t.Fatal("it is in place")
			}
			f.must(os.Rename(f.dir+"/staging", f.dir+"/kept"))
			if change(f, file, fellow); !f.isMoved(file) {
				t.Error("the move was missed")
			}
		})
	}
}
