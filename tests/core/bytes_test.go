package core_test

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

func TestCopyOfALiveMappingHasItsBytes(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount(Quick)
		const size = 4 << 20
		a := e.Actor()
		address := a.Make("mapped", size)
		for round, offsets := range [][]int{{1 << 20, 2<<20 + 8192}, {size - 8, 4096}} {
			for _, offset := range offsets {
				a.Do("poke", address+offset, offset)
			}
			e.Sh("cp /dev/shm/mapped copied; tar -S -C /dev/shm -cf - mapped | tar -xf -; cat /dev/shm/mapped >read; cmp read copied; cmp read mapped")
			e.Equal(fmt.Sprint("round ", round), a.Do("peek", a.Do("mmap", a.Do("open", "copied", unix.O_RDWR), size)+offsets[0]), offsets[0])
			e.KillWorker()
		}
	})
}

func TestHolesThatNobodyTouchedStayHoles(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		a := e.Actor()
		a.Make("sparse", 1<<30)
		fd, err := unix.Open(Path("sparse"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		e.Must(err)
		var st unix.Stat_t
		e.Must(unix.Fstat(fd, &st))
		hole, err := unix.Seek(fd, 0, unix.SEEK_HOLE)
		e.Must(err)
		_, err = unix.Seek(fd, hole, unix.SEEK_DATA)
		// The kernel reads ahead of a fault.
		e.Equal("blocks, first hole, later data", []any{st.Blocks > 0 && st.Blocks < 1<<15, hole > 0 && hole < 16<<20, err}, []any{true, true, unix.ENXIO})
	})
}

func TestWriteBesideAMappingDropsNoPages(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Mount()
		const pages = 256
		a := e.Actor()
		fd := a.Do("shm_open", "file", Exclusive, 0o600)
		a.Do("ftruncate", fd, pages*4096)
		address := a.Do("mmap", fd, pages*4096)
		touch := func() {
			for page := range pages {
				a.Do("poke", address+page*4096, page)
			}
		}
		touch()
		before := e.Status().Requests["READ"]
		a.Do("write", fd, 10)
		a.Do("size", fd)
		touch()
		e.Equal("pages read again", e.Status().Requests["READ"]-before, 0)
	}, Cached, UserNS)
}

func TestOpenSeesAChangeBehindTheMountThoughTheFileIsOpen(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.Sh("echo old >/dev/shm/file; touch -d 2001-01-01 /dev/shm/file")
		behind := outsider(e)
		e.Mount()
		e.Actor().Do("open", Path("file"), unix.O_RDONLY)
		e.Equal("before", e.Run("cat", Path("file")), "old\n")
		behind.Do("write", behind.Do("open", Path("file"), unix.O_WRONLY), 3)
		e.Equal("after", e.Run("cat", Path("file")), "xxx\n")
	})
}
