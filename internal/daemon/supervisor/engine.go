package supervisor

// engine is all in which the supervisor of a mount and that of a watcher differ.
type engine interface {
	// begin returns once a worker serves.
	begin(o Options) error
	// settleIn is a stand-in's begin, but starts no worker.
	settleIn()
	// stop has the worker end.
	stop(w *worker)
	// unmount is Supervisor.Unmount. Any goroutine may call it.
	unmount() error
	// makeWay lets programs do without the daemon, while no worker can serve.
	makeWay(cause string)
	// comeBack undoes makeWay, if need be, and reports whether that takes a new worker.
	comeBack() bool
	// ending is the last word in the log.
	ending() string
}

// The engines.
type (
	mounter struct{ *Supervisor }
	watcher struct{ *Supervisor }
)

func newEngine(s *Supervisor, watch bool) engine {
	if watch {
		return watcher{s}
	}
	return mounter{s}
}
