package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/files"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state"
)

// statfs counts orphans as free space. But under passthrough a write, or the
// first touch of a mapped page, takes space without asking. So orphans have to
// go ahead of time: when a file is sized, when one is made in a tight store, and
// when a look at the store shows it filling up.

const (
	// ample is more than a client can write before the daemon has made room.
	ample = 256 << 20
	// While there are orphans the store is looked at this often at most, and
	// less often while it stays as it is.
	minLook, maxLook = 2 * time.Millisecond, 100 * time.Millisecond
	// promiseTime is how long the unfilled part of a file counts as about to be filled.
	promiseTime = time.Minute
)

type pressure struct {
	// promised has the files that were sized lately, and when.
	promised map[*files.Node]time.Duration
	// mostPromised is no less than their unfilled parts add up to.
	mostPromised int64
	pruneAt      int

	looks    *time.Timer
	pause    time.Duration // until the next look; 0 if there is none
	lastFree int64
}

// shortfall returns how many bytes of orphans should go now, though nobody has asked for them.
func shortfall(space store.Space, spare int64) int64 {
	reserve := min(space.Size/8, ample)
	if spare == 0 || space.Free >= ample || space.Free >= max(spare, reserve) {
		return 0
	}
	// Afterwards the orphans are small beside what is free, or that is ample.
	return min(max(spare-(space.Free+spare)/9, reserve-space.Free), ample-space.Free, spare)
}

// roomForNewFile returns how much should be free before a file is made.
func (f *filesystem) roomForNewFile(r *fusedev.Request) int64 {
	if !f.Passthrough {
		return 1
	}
	f.expectWrites()
	space := f.Store.Space()
	if space.Free >= ample || space.Free >= space.Size-space.Free {
		return 1
	}
	f.Holders.Refresh(r)
	f.Collector.CheckDue(r)
	spare, _ := f.Collector.Spare()
	space = f.Store.Space()
	if short := shortfall(space, spare); short > 0 {
		return space.Free + short
	}
	return 1
}

// roomForSizing returns how much should be free before n gets this many unfilled
// bytes. That includes what other files were promised, and have not taken yet.
func (f *filesystem) roomForSizing(n *files.Node, space store.Space, unfilled int64) int64 {
	p := &f.pressure
	if !f.Passthrough || unfilled < store.Large || unfilled > space.Size {
		return unfilled
	}
	delete(p.promised, n)
	if len(p.promised) >= p.pruneAt || p.mostPromised+unfilled > space.Free && !f.Collector.Idle() {
		f.recountPromises()
	}
	p.promised[n] = state.Now()
	p.mostPromised += unfilled
	return min(p.mostPromised, space.Size)
}

func (f *filesystem) recountPromises() {
	p := &f.pressure
	p.mostPromised = 0
	for n, at := range p.promised {
		var st unix.Stat_t
		inUse := n.Handles > 0 || n.Tracked() && !n.Unheld()
		if inUse && state.Now()-at < promiseTime {
			_, _ = f.table.Stat(n.ID, &st) // or else nothing is left to fill
		}
		if unfilled := st.Size - st.Blocks*512; unfilled > 0 {
			p.mostPromised += unfilled
		} else {
			delete(p.promised, n)
		}
	}
	p.pruneAt = 2*len(p.promised) + 64
}

// expectWrites has the store looked at soon, if it is looked at.
func (f *filesystem) expectWrites() {
	if p := &f.pressure; p.pause > minLook && p.lastFree < 4*ample {
		p.pause = minLook
		p.looks.Reset(minLook)
	}
}

// watchSpace starts to look at the store once there are orphans.
func (f *filesystem) watchSpace() {
	p := &f.pressure
	if spare, _ := f.Collector.Spare(); spare == 0 || p.pause > 0 {
		return
	}
	p.pause, p.lastFree = minLook, f.Store.Space().Free
	if p.looks == nil {
		p.looks = time.AfterFunc(minLook, func() { f.State.Do(f.look) })
	} else {
		p.looks.Reset(minLook)
	}
}

func (f *filesystem) look() {
	p, space := &f.pressure, f.Store.Space()
	filling := space.Free < p.lastFree
	p.lastFree = space.Free
	spare, _ := f.Collector.Spare()
	if short := shortfall(space, spare); filling && short > 0 && !f.Store.Freeing() {
		f.reclaimSpace(short, 0, proc.Thread{}, f.State.Yield)
	}
	switch {
	case spare == 0:
		p.pause = 0
		return
	case filling:
		p.pause = minLook
	default:
		p.pause = min(p.pause+p.pause/4, maxLook)
	}
	// No client writes ample bytes in 10 ms.
	p.pause = max(p.pause, time.Duration(min(space.Free/ample, 100))*10*time.Millisecond)
	p.looks.Reset(p.pause)
}
