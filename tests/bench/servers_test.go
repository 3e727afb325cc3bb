package bench_test

import (
	"bytes"
	"errors"
	"runtime"
	"time"
	"unsafe"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	shmgcd "shmgc/internal/daemon/supervisor"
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

// floor does the least that a FUSE server can for load.c's work: it tracks and
// saves nothing, keeps no names in the store, has no extended attributes, lets
// the kernel cache for an hour, and polls the device. It is good for nothing else.
type floor struct {
	dev, store int
	names      map[string]uint64
	files      map[uint64]*floorFile
	last       uint64
}

type floorFile struct {
	fd, backing uintptr
	size        uint64
	isLink      bool
}

func serveFloor(store, dir string) (err error) {
	runtime.LockOSThread()
	f := floor{names: map[string]uint64{}, files: map[uint64]*floorFile{}, last: 1}
	f.store, _ = unix.Open(store, unix.O_PATH, 0)
	f.dev, _ = shmgcd.OpenDevice()
	mount, err := shmgcd.NewFUSE(f.dev, nil, nil)
	if err == nil {
		err = unix.MoveMount(mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	in, out := make([]byte, 256<<10), make([]byte, 512)
	for idle := 0; err == nil; idle++ {
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(f.dev), uintptr(unsafe.Pointer(&in[0])), uintptr(len(in)))
		if errno == unix.EAGAIN && idle > 50000 {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(f.dev), Events: unix.POLLIN}}, -1)
		} else if errors.Is(errno, unix.ENODEV) {
			err = errno
		} else if errno == 0 {
			idle = 0
			clear(out)
			if size, errno := f.handle(in[:n], out[16:]); size >= 0 {
				*at[fuse.OutHeader](out) = fuse.OutHeader{Length: uint32(16 + size), Status: -int32(errno), Unique: at[fuse.InHeader](in).Unique}
				_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(f.dev), uintptr(unsafe.Pointer(&out[0])), uintptr(16+size))
			}
		}
	}
	return err
}

func at[T any](b []byte) *T { return (*T)(unsafe.Pointer(&b[0])) }

func size[T any](v *T) int { return int(unsafe.Sizeof(*v)) }

// handle returns the size of the reply, or -1 for none.
func (f *floor) handle(in, out []byte) (int, unix.Errno) {
	h := at[fuse.InHeader](in)
	name := func(offset int) []byte { return bytes.TrimSuffix(in[offset:], []byte{0}) }
	switch h.Opcode {
	case 26: // INIT
		const flags = fuse.CAP_INIT_EXT | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_PASSTHROUGH
		reply := at[fuse.InitOut](out)
		*reply = fuse.InitOut{Major: 7, Minor: 40, MaxWrite: 65536, MaxBackground: 1000, Flags: flags & (1<<32 - 1), Flags2: flags >> 32, MaxStackDepth: 1}
		return size(reply), 0
	case 1: // LOOKUP
		if id := f.names[string(name(size(h)))]; id != 0 {
			return f.entry(id, at[fuse.EntryOut](out)), 0
		}
		return 0, unix.ENOENT
	case 35: // CREATE
		fd, _ := unix.Openat(f.store, ".", unix.O_TMPFILE|unix.O_RDWR, 0o600)
		backing, _, _ := unix.RawSyscall(unix.SYS_IOCTL, uintptr(f.dev), 0x4010e501, uintptr(unsafe.Pointer(&fuse.BackingMap{Fd: int32(fd)})))
		f.last++
		f.names[string(name(size(new(fuse.CreateIn))))], f.files[f.last] = f.last, &floorFile{fd: uintptr(fd), backing: backing}
		n := f.entry(f.last, at[fuse.EntryOut](out))
		return n + f.open(f.last, at[fuse.OpenOut](out[n:])), 0
	case 6: // SYMLINK
		link, _, _ := bytes.Cut(in[size(h):], []byte{0})
		f.last++
		f.names[string(link)], f.files[f.last] = f.last, &floorFile{isLink: true}
		return f.entry(f.last, at[fuse.EntryOut](out)), 0
	case 5: // READLINK
		return copy(out, "target"), 0
	case 14: // OPEN
		return f.open(h.NodeId, at[fuse.OpenOut](out)), 0
	case 3, 4: // GETATTR, SETATTR
		if file := f.files[h.NodeId]; h.Opcode == 4 {
			file.size = at[fuse.SetAttrIn](in).Size
			_, _, _ = unix.RawSyscall(unix.SYS_FTRUNCATE, file.fd, uintptr(file.size), 0)
		}
		reply := at[fuse.AttrOut](out)
		reply.AttrValid, reply.Attr = 3600, f.attr(h.NodeId)
		return size(reply), 0
	case 10: // UNLINK
		delete(f.names, string(name(size(h))))
		return 0, 0
	case 2: // FORGET
		f.forget(h.NodeId)
		return -1, 0
	case 42: // BATCH_FORGET
		for offset := size(h) + 8; offset < len(in); offset += 16 {
			f.forget(*at[uint64](in[offset:]))
		}
		return -1, 0
	case 18: // RELEASE
		return 0, 0
	}
	return 0, unix.ENOSYS
}

func (f *floor) attr(id uint64) fuse.Attr {
	if file := f.files[id]; file != nil && file.isLink {
		return fuse.Attr{Ino: id, Mode: unix.S_IFLNK | 0o777, Nlink: 1, Size: uint64(len("target"))}
	} else if file != nil {
		return fuse.Attr{Ino: id, Mode: unix.S_IFREG | 0o600, Nlink: 1, Size: file.size}
	}
	return fuse.Attr{Ino: id, Mode: unix.S_IFDIR | 0o1777, Nlink: 2}
}

func (f *floor) entry(id uint64, out *fuse.EntryOut) int {
	out.NodeId, out.EntryValid, out.AttrValid, out.Attr = id, 3600, 3600, f.attr(id)
	return size(out)
}

func (f *floor) open(id uint64, out *fuse.OpenOut) int {
	out.OpenFlags, out.BackingID = fuse.FOPEN_PASSTHROUGH|fuse.FOPEN_NOFLUSH, int32(f.files[id].backing)
	return size(out)
}

func (f *floor) forget(id uint64) {
	if file := f.files[id]; file != nil && !file.isLink {
		backing := int32(file.backing)
		_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(f.dev), 0x4004e502, uintptr(unsafe.Pointer(&backing)))
		_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, file.fd, 0, 0)
	}
	delete(f.files, id)
}
