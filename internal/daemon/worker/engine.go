package worker

import (
	"shmgc/internal/control"
	"shmgc/internal/control/metrics"
	"shmgc/internal/control/report"
	"shmgc/mountopts"
)

// engine is all in which the worker of a mount and that of a watcher differ.
type engine interface {
	// These are called without the lock.

	// descriptor returns the number of the one that only this engine's workers start with.
	descriptor() int
	// start takes over the state and the descriptors that the supervisor kept, and the work that was left.
	start(config mountopts.Config, kept map[uint64]int) error
	// status describes all that is served.
	status(viewer report.Viewer) (control.Status, metrics.Latency)
	// withdraw does the supervisor's part of a stop, when there is no supervisor.
	withdraw()
	// serve returns when the process may exit: because there is nothing left to
	// serve, some time after it was asked to, or at once when it is replaced.
	serve(asked, replaced <-chan struct{}) error

	// These are called with the lock.

	// catchUp takes in all that programs have done so far.
	catchUp()
	// resize gives the store the size= and nr_inodes= among options.
	resize(options []string) error
	// applyOptions follows the options in force.
	applyOptions()
	// handOver settles what is under way, and returns the descriptors that the supervisor kept.
	handOver() map[uint64]int
}

func newEngine(w *worker) engine {
	if w.hello.Watch {
		return &watchWorker{worker: w}
	}
	return &mountWorker{worker: w}
}
