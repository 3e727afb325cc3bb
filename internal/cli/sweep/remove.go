package sweep

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/files/lease"
	"shmgc/internal/linux/waypoint"
)

// remover finishes removals in the background, so that their waits overlap.
type remover struct {
	below   *waypoint.Chain
	pending chan removal
	done    chan struct{}
}

type removal struct {
	*lease.Removal
	finding *Finding
}

func startRemover(below *waypoint.Chain) *remover {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)                                        // cannot fail
	r := &remover{below, make(chan removal, min(limit.Cur/8, 2048)), make(chan struct{})} // each keeps two descriptors
	go func() {
		defer close(r.done)
		for p := range r.pending {
			p.finding.settleRemoval(p.Finish())
		}
	}()
	return r
}

// remove takes over a file whose lease was granted, and removes all its paths or none.
func (r *remover) remove(f *Finding, file *lease.File, paths []string) {
	p := removal{&lease.Removal{}, f}
	p.Add(file)
	for _, name := range paths {
		p.Add(nil, lease.Place{Base: path.Base(name), Inode: file.Stat.Ino, In: func(fn func(int) error) error {
			dir, err := r.below.Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
			if err != nil {
				return err
			}
			defer unix.Close(dir)
			return fn(dir)
		}})
	}
	if err := p.SetAside(lease.StragglerTime); err != nil {
		f.settleRemoval(err)
		return
	}
	r.pending <- p
}

// wait returns once every removal is settled.
func (r *remover) wait() {
	close(r.pending)
	<-r.done
}

func (f *Finding) settleRemoval(err error) {
	switch {
	case errors.Is(err, lease.ErrWanted):
		f.settle(control.StateHeld, usedMeanwhile)
	case err != nil:
		f.fail("remove it", err)
	default:
		f.settle(control.StateOrphan, "removed")
		f.Removed = true
	}
}
