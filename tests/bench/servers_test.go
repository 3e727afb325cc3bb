package bench_test

import (
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// servers are other daemons that this program can be, by first argument.
var servers = map[string]func(store, dir string) error{"loopback": serveLoopback, "floor": serveFloor, "listener": listen}

func serveLoopback(store, dir string) error {
	root, err := gofs.NewLoopbackRoot(store)
	if err != nil {
		return err
	}
	second := time.Second
	server, err := gofs.Mount(dir, root, &gofs.Options{
		EntryTimeout: &second, AttrTimeout: &second, MountOptions: fuse.MountOptions{DirectMountStrict: true, AllowOther: true},
	})
	if err == nil {
		server.Wait()
	}
	return err
}
