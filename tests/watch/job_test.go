package watch_test

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	. "shmgc/tests/harness"
)

// job is a generated script for play, with a model of what the rule must keep of it.
//
// One of its processes runs at a time, and it touches only files that a living
// process holds. So what a daemon may remove does not depend on any timing.
type job struct {
	name    string // which starts each name that it makes
	random  *rand.Rand
	steps   []string
	files   []*jobFile
	pausers []*jobProcess // in the order in which they pause; the leader is last
	player  *player
}

type jobProcess struct {
	heir    *jobProcess // its parent, unless it leads a session
	ending  string      // its last step
	execed  bool
	ended   bool
	made    *jobFile   // the last plain file that it made
	written []*jobFile // the plain files that it opened for writing
	pid     int
}

type fileKind int

const (
	segmentFile fileKind = iota
	plainFile
	scratchFile
	// doubtfulFile is plain, but a watcher may take it for a segment: directly in the tmpfs, and
	// either mapped for writing by its maker or sized without a page. The rule allows just these.
	doubtfulFile
)

type jobFile struct {
	name   string
	kind   fileKind
	maker  *jobProcess
	holds  []jobHold
	joined *jobFile // another of its set, toward the one that stands for that
}

type jobHold struct {
	by     *jobProcess
	passes bool // to an heir
}

// jobScratch is the option that makes scratch of the jobs' scratch files.
const jobScratch = "scratch=*.spill"

// shapes are the ways to make a file. NAME stands for its name, and a step in brackets may be left out.
var shapes = []struct {
	steps, suffix    string
	atTop, inAFolder fileKind
}{
	{"open NAME rwcn size [sleep 3] map [touch] [close] [unmap]", "", segmentFile, segmentFile}, // shm_open
	{"open NAME rwcn size [close]", "", segmentFile, segmentFile},
	{"open NAME rwc size map touch [close]", "", segmentFile, plainFile},
	{"open NAME wc [write] [close]", "", plainFile, plainFile}, // cp, touch, a redirect
	{"open NAME rwc write [close]", "", plainFile, plainFile},
	{"open NAME rwcn [write] [close]", "", plainFile, plainFile}, // SQLite's journal
	{"open NAME rwcn write size [close]", "", plainFile, plainFile},
	{"open NAME rwc size [map touch] [close]", ".npy", plainFile, plainFile},
	{"open NAME rwc write size map touch [close]", "", doubtfulFile, plainFile},
	{"open NAME wc size [close]", "", doubtfulFile, plainFile},
}

func newJob(name string, random *rand.Rand) *job {
	j := &job{name: name, random: random}
	j.addProcess(&jobProcess{execed: true}, 0)
	return j
}

func pickOne[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// add appends steps for a name, and decides on those in brackets.
func (j *job) add(steps, name string) {
	for i, part := range strings.FieldsFunc(" "+steps, func(r rune) bool { return r == '[' || r == ']' }) {
		if i%2 == 0 || j.random.IntN(2) == 0 {
			j.steps = append(j.steps, strings.Fields(strings.ReplaceAll(part, "NAME", name))...)
		}
	}
}

func (j *job) addProcess(p *jobProcess, depth int) {
	for range 1 + j.random.IntN(5) {
		switch choice := j.random.IntN(20); {
		case choice < 9-3*depth:
			j.addChild(p, depth)
		case choice < 12:
			j.addFile(p)
		case choice < 16:
			j.addOpen(p)
		case choice < 17:
			j.addReplacement(p)
		case choice < 18:
			j.addExec(p)
		default:
			j.add(pickOne(j.random, "sleep 1", "sleep 5", "sleep 25", "sleep 70"), "")
		}
	}
	j.add("[sleep 25]", "")
	p.ending = pickOne(j.random, "die", "die", "exit 0", "exit 0", "exit 1")
	if depth == 0 || j.random.IntN(4) == 0 {
		j.add("pause", "")
		j.pausers = append(j.pausers, p)
	} else {
		j.noteEnd(p)
	}
	j.add(p.ending, "")
}

func (j *job) addChild(parent *jobProcess, depth int) {
	child, start := &jobProcess{heir: parent}, pickOne(j.random, "{", "{", "{ exec", "{ exec", "{ exec", "{ setsid exec")
	if strings.Contains(start, "setsid") {
		child.heir = nil
	}
	child.execed = strings.Contains(start, "exec")
	j.add(start, "")
	j.addProcess(child, depth+1)
	j.add("}", "")
}

// addExec leaves out what docs/watch.md names as a limit: a segment that is used between a fork and an exec.
func (j *job) addExec(p *jobProcess) {
	usesASegment := slices.ContainsFunc(j.files, func(f *jobFile) bool {
		return f.kind == segmentFile && slices.Contains(f.holds, jobHold{by: p})
	})
	if p.execed || !usesASegment {
		j.add("exec", "")
		p.execed = true
	}
}

// held returns one of the files of these kinds that a living process holds, or nil.
func (j *job) held(kinds ...fileKind) *jobFile {
	found := slices.DeleteFunc(slices.Clone(j.files), func(f *jobFile) bool { return len(f.holds) == 0 || !slices.Contains(kinds, f.kind) })
	if len(found) == 0 {
		return nil
	}
	return pickOne(j.random, found...)
}

func (j *job) addFile(p *jobProcess) {
	name, shape := fmt.Sprint(j.name, "-", len(j.files)), pickOne(j.random, shapes...)
	steps, f := shape.steps, &jobFile{name: name + shape.suffix, kind: shape.atTop, maker: p}
	switch choice, sibling := j.random.IntN(10), j.held(plainFile); {
	case choice == 0:
		steps, f.name, f.kind = "sem "+name, "sem."+name, segmentFile
	case choice == 1:
		steps, f.name, f.kind = "open NAME wc write [close]", name+".spill", scratchFile
	case choice == 2:
		steps, f.name, f.kind = "mkdir "+name+" open NAME wc write close", name+"/first", plainFile
	case sibling != nil && strings.Contains(sibling.name, "/"):
		f.name, f.kind = path.Dir(sibling.name)+"/"+f.name, shape.inAFolder
		f.join(sibling)
	}
	j.add(steps, f.name)
	j.files = append(j.files, f)
	p.noteMade(f)
}

func (j *job) addOpen(p *jobProcess) {
	f := j.held(segmentFile, plainFile, scratchFile, doubtfulFile)
	if f == nil {
		j.addFile(p)
		return
	}
	flags := pickOne(j.random, "r", "rw")
	j.add("open NAME "+flags+" [close]", f.name)
	f.holds = append(f.holds, jobHold{p, flags == "rw" && f.passesOn()})
	if flags == "rw" && f.isPlain() {
		p.written = append(p.written, f)
		f.join(p.made)
	}
}

// addReplacement renames a new file over an old one, as a program does to save it.
func (j *job) addReplacement(p *jobProcess) {
	if f := j.held(plainFile); f != nil {
		j.add("open NAME.new wc write close [sleep 5] rename NAME.new NAME", f.name)
		p.noteMade(f)
	}
}

func (f *jobFile) isPlain() bool  { return f != nil && (f.kind == plainFile || f.kind == doubtfulFile) }
func (f *jobFile) passesOn() bool { return f.kind == plainFile || f.kind == scratchFile }

func (p *jobProcess) noteMade(f *jobFile) {
	f.holds = append(f.holds, jobHold{p, f.passesOn()})
	if f.isPlain() {
		f.join(p.made)
		for _, other := range p.written {
			f.join(other)
		}
		p.made = f
	}
}

func (j *job) noteEnd(p *jobProcess) {
	p.ended = true
	for _, f := range j.files {
		for i, hold := range f.holds {
			if hold.by == p && hold.passes && p.ending != "die" && p.heir != nil {
				f.holds[i].by = p.heir
			}
		}
		f.holds = slices.DeleteFunc(f.holds, func(hold jobHold) bool { return hold.by.ended })
	}
}

// head returns the file that stands for the set of f.
func (f *jobFile) head() *jobFile {
	for f.joined != nil {
		f = f.joined
	}
	return f
}

func (f *jobFile) join(other *jobFile) {
	if f.isPlain() && other.isPlain() && f.head() != other.head() {
		f.head().joined = other.head()
	}
}

// setOf returns the files that go together with f, and whether a watcher can be sure of that.
func (j *job) setOf(f *jobFile) (set []*jobFile, isSure bool) {
	set = slices.DeleteFunc(slices.Clone(j.files), func(other *jobFile) bool { return other.head() != f.head() })
	return set, !slices.ContainsFunc(set, func(other *jobFile) bool { return other.kind == doubtfulFile })
}

// mustStay reports whether the rule keeps a file for certain, under the option policy.
func (j *job) mustStay(f *jobFile, policy string) bool {
	isHeld := func(f *jobFile) bool { return len(f.holds) > 0 }
	set, isSure := j.setOf(f)
	return isHeld(f) ||
		isSure && slices.ContainsFunc(set, isHeld) ||
		f.kind == plainFile && policy != "collect=dead" ||
		f.kind == segmentFile && policy == "collect=crashed" && f.maker.ending == "exit 0"
}

// splitSet returns a file that is gone while another of its set is there, or nil.
func (j *job) splitSet(exists func(name string) bool) *jobFile {
	for _, f := range j.files {
		set, isSure := j.setOf(f)
		if isSure && !exists(f.name) && slices.ContainsFunc(set, func(other *jobFile) bool { return exists(other.name) }) {
			return f
		}
	}
	return nil
}

// comesWhole reports whether each set is whole or gone, once a removal that may be under way is over.
func (j *job) comesWhole(exists func(name string) bool) bool {
	return holdsWithin(5*time.Second, func() bool { return j.splitSet(exists) == nil })
}

func (j *job) String() string { return strings.Join(j.steps, " ") }

// start starts the job, through the command in wrapper if there is one.
func (j *job) start(e *Env, wrapper ...string) { j.player = play(e, j.String(), wrapper...) }

// awaitPauses returns when each process of the job has ended or paused.
func (j *job) awaitPauses() {
	for _, p := range j.pausers {
		p.pid = j.player.paused()
	}
}

// endOne lets one of the paused processes come to its end.
func (j *job) endOne(e *Env) {
	i := j.random.IntN(len(j.pausers))
	p := j.pausers[i]
	j.pausers = slices.Delete(j.pausers, i, i+1)
	j.noteEnd(p)
	playToEnd(e, p.pid)
	if p.pid == j.player.cmd.Process.Pid {
		_ = j.player.cmd.Wait()
	}
}
