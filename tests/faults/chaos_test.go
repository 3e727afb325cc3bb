package faults_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the chaos test")
	steps = flag.Int("steps", 1500, "how many steps it takes")
	calm  = flag.Duration("calm", 60*time.Millisecond, "the longest pause between two kills")
)

// process is the model of an actor: what it must keep alive, and why.
type process struct {
	*Actor
	forker         *process // unless it has exec'd since
	parent, leader *process // nil for the leader of a session
	starter        *process // once traced: see trace
	traced         bool
	passes         map[string]bool // the plain files that it made, wrote or inherited
	mute           bool            // its child has the conversation
	dead           bool
	socket         int
	path           string          // of socket
	holds          map[string]bool // as an opener, or an opener's family
	fds            map[int]string
	mapped         map[int]string
}

type chaos struct {
	*Env
	*rand.Rand
	living []*process
	marks  map[string]int // the first word of each file
	// plainPrefix starts the name of a plain file. A watcher takes a mapped
	// file for a segment unless it is in a directory.
	plainPrefix string
}

func (c *chaos) needed() map[string]bool {
	names := map[string]bool{}
	for _, p := range c.living {
		maps.Copy(names, p.holds)
		for _, name := range slices.Concat(slices.Collect(maps.Values(p.fds)), slices.Collect(maps.Values(p.mapped))) {
			names[name] = true
		}
	}
	return names
}

func (c *chaos) talker() *process {
	talkers := slices.DeleteFunc(slices.Clone(c.living), func(p *process) bool { return p.mute })
	if len(talkers) > 0 && (len(talkers) > 7 || c.IntN(12) > 0) {
		return talkers[c.IntN(len(talkers))]
	}
	p := &process{Actor: c.Start(Session(Command(0, ActorProgram))), passes: map[string]bool{}, holds: map[string]bool{}, fds: map[int]string{}, mapped: map[int]string{}}
	p.path = fmt.Sprint("socket", c.Uint64())
	p.socket = p.Do("bind", p.path)
	c.living = append(c.living, p)
	return p
}

func pick[K int | string, V any](c *chaos, from map[K]V) (key K, ok bool) {
	if len(from) == 0 {
		return key, false
	}
	return slices.Sorted(maps.Keys(from))[c.IntN(len(from))], true
}

func (c *chaos) open(p *process, name string, flags int) {
	fd := p.Do("open", Path(name), flags, 0o600)
	plain := strings.HasPrefix(name, "plain")
	if flags == Exclusive {
		p.Do(map[bool]string{true: "write", false: "ftruncate"}[plain], fd, 4096)
	}
	if flags == Exclusive || plain {
		p.trace()
		p.passes[name] = plain
	}
	address := p.Do("mmap", fd, 4096)
	if flags == Exclusive {
		p.Do("poke", address, c.marks[name])
	}
	c.Equal("contents of "+name, p.Do("peek", address), c.marks[name])
	p.fds[fd], p.mapped[address] = name, name
	for ; p != nil && !p.dead; p = p.forker {
		p.holds[name] = true
	}
}

// trace settles who started p, when it first matters. The parent of an orphan is forgotten by then.
func (p *process) trace() {
	for ; p != nil && !p.traced; p = p.starter {
		p.traced = true
		for _, ancestor := range []*process{p.leader, p.parent} {
			if ancestor != nil && !ancestor.dead {
				p.starter = ancestor
			}
		}
	}
}

// bequeath passes the plain files of p, which has exited, to its nearest living starter.
func (p *process) bequeath() {
	heir := p.starter
	for heir != nil && heir.dead {
		heir = heir.starter
	}
	for name, plain := range p.passes {
		if plain && heir != nil {
			heir.holds[name], heir.passes[name] = true, true
		}
	}
}

func (c *chaos) step() {
	p := c.talker()
	switch op := c.IntN(20); {
	case op < 3:
		name := fmt.Sprint([]string{"segment", c.plainPrefix}[c.IntN(2)], len(c.marks))
		c.marks[name] = len(c.marks) + 1
		c.open(p, name, Exclusive)
	case op < 5:
		if name, ok := pick(c, c.needed()); ok {
			c.open(p, name, unix.O_RDWR)
		}
	case op < 9:
		if fd, ok := pick(c, p.fds); ok {
			p.Do("close", fd)
			delete(p.fds, fd)
		}
	case op < 12:
		if address, ok := pick(c, p.mapped); ok {
			c.Equal("contents", p.Do("peek", address), c.marks[p.mapped[address]])
			p.Do("munmap", address, 4096)
			delete(p.mapped, address)
		}
	case op < 14:
		to := c.talker()
		if fd, ok := pick(c, p.fds); ok {
			socket := p.Do("connect", to.path)
			p.Do("send", socket, fd)
			p.Do("close", socket)
			to.fds[to.Do("receive", to.socket)] = p.fds[fd]
		}
	case op < 15 && len(c.living) < 24:
		p.mute = true
		c.living = append(c.living, &process{Actor: p.Fork(), forker: p, parent: p, leader: cmp.Or(p.leader, p),
			socket: p.socket, path: p.path, passes: map[string]bool{},
			holds: map[string]bool{}, fds: maps.Clone(p.fds), mapped: maps.Clone(p.mapped)})
	case op < 16:
		p.Do("exec")
		p.forker, p.mapped = nil, map[int]string{}
	default:
		if c.IntN(2) == 0 {
			victim := c.living[c.IntN(len(c.living))]
			if c.IntN(2) == 0 {
				victim.Kill()
			} else {
				victim.Quit()
				victim.bequeath()
			}
			victim.dead, c.living = true, slices.DeleteFunc(c.living, func(p *process) bool { return p == victim })
		}
	}
}

func TestChaos(t *testing.T) {
	EachEngine(t, func(e *Env) {
		e.Mount("grace=0")
		c := &chaos{Env: e, Rand: rand.New(rand.NewPCG(*seed, 0)), marks: map[string]int{}, plainPrefix: "plain"}
		if e.Way == Watch {
			c.plainPrefix = "plain/"
			e.Must(unix.Mkdir(Path("plain"), 0o777))
		}
		stop, stopped := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(stopped)
			for {
				select {
				case <-stop:
					return
				case <-time.After(rand.N(*calm)):
					_ = unix.Kill(e.Status().WorkerPID, unix.SIGKILL)
				}
			}
		}()
		for step := range *steps {
			c.step()
			for name := range c.needed() {
				if !Exists(name) {
					e.Fatalf("seed %d, step %d: %s is missing", *seed, step, name)
				}
			}
		}
		close(stop)
		<-stopped
		for _, p := range c.living {
			p.Kill()
		}
		if e.Way == Watch {
			e.Await("the plain files are collected", func() bool { return unix.Rmdir(Path("plain")) == nil })
		}
		e.Empty()
		e.Logf("%d files, %d workers killed", len(c.marks), e.Status().WorkerRestarts)
	})
}
