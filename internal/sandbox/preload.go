package sandbox

// FindShim returns the path of libshmgc.so, or an error that says in a few words why there is none to preload.
func FindShim() (string, error) { return "/run/bin/libshmgc.so", nil }

// preload changes this process's environment so that the program at path, and all
// that it starts, have the shim. path is empty if it is not known.
func preload(shim, path string) {}
