package checked

// Crash points at which each successor dies too.
const (
	AfterRestore = "restore" // the predecessor's state has been read whole
	EverySymlink = "symlink" // a mount is asked for a symlink, however often
)
