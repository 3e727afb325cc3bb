package bench_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"runtime"
	"slices"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	shmgcd "shmgc/internal/daemon/supervisor"
)

// floor does the least that a FUSE server can for the benchmarks' work: it tracks and
// saves nothing, keeps no names in the store, has no extended attributes, lets
// the kernel cache for an hour, and polls the device. It is good for nothing else.
type floor struct {
	dev, store int
	files      map[uint64]*floorFile
	last       uint64
}

type floorFile struct {
	fd, backing uintptr
	size        uint64
	mode        uint32
	// Of a directory:
	names  map[string]uint64
	listed []string // when it was last read from the start
}

func newFloorDirectory() *floorFile {
	return &floorFile{mode: unix.S_IFDIR | 0o1777, names: map[string]uint64{}}
}

func serveFloor(store, dir string) (err error) {
	runtime.LockOSThread()
	f := floor{files: map[uint64]*floorFile{1: newFloorDirectory()}, last: 1}
	f.store, _ = unix.Open(store, unix.O_PATH, 0)
	f.dev, _ = shmgcd.OpenDevice()
	mount, err := shmgcd.NewFUSE(f.dev, nil, nil)
	if err == nil {
		err = unix.MoveMount(mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	in, out := make([]byte, 256<<10), make([]byte, 4096)
	for idle := 0; err == nil; idle++ {
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(f.dev), uintptr(unsafe.Pointer(&in[0])), uintptr(len(in)))
		if errno == unix.EAGAIN && idle > 50000 {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(f.dev), Events: unix.POLLIN}}, -1)
		} else if errors.Is(errno, unix.ENODEV) {
			err = errno
		} else if errno == 0 {
			idle = 0
			clear(out[:512])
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
	file := f.files[h.NodeId]
	name := func(offset int) []byte {
		text, _, _ := bytes.Cut(in[offset:], []byte{0})
		return text
	}
	switch h.Opcode {
	case 26: // INIT
		const flags = fuse.CAP_INIT_EXT | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_PASSTHROUGH
		reply := at[fuse.InitOut](out)
		*reply = fuse.InitOut{Major: 7, Minor: 40, MaxWrite: 65536, MaxBackground: 1000, Flags: flags & (1<<32 - 1), Flags2: flags >> 32, MaxStackDepth: 1}
		return size(reply), 0
	case 1: // LOOKUP
		if id := file.names[string(name(size(h)))]; id != 0 {
			return f.entry(id, at[fuse.EntryOut](out)), 0
		}
		return 0, unix.ENOENT
	case 35: // CREATE
		fd, _ := unix.Openat(f.store, ".", unix.O_TMPFILE|unix.O_RDWR, 0o600)
		backing, _, _ := unix.RawSyscall(unix.SYS_IOCTL, uintptr(f.dev), 0x4010e501, uintptr(unsafe.Pointer(&fuse.BackingMap{Fd: int32(fd)})))
		n := f.add(file, name(size(new(fuse.CreateIn))), &floorFile{fd: uintptr(fd), backing: backing, mode: unix.S_IFREG | 0o600}, out)
		return n + f.open(f.last, at[fuse.OpenOut](out[n:])), 0
	case 6: // SYMLINK
		return f.add(file, name(size(h)), &floorFile{mode: unix.S_IFLNK | 0o777, size: uint64(len("target"))}, out), 0
	case 9: // MKDIR
		return f.add(file, name(size(new(fuse.MkdirIn))), newFloorDirectory(), out), 0
	case 27: // OPENDIR
		return size(new(fuse.OpenOut)), 0
	case 28: // READDIR
		return f.list(file, at[fuse.ReadIn](in).Offset, out), 0
	case 5: // READLINK
		return copy(out, "target"), 0
	case 14: // OPEN
		return f.open(h.NodeId, at[fuse.OpenOut](out)), 0
	case 3, 4: // GETATTR, SETATTR
		if set := at[fuse.SetAttrIn](in); h.Opcode == 4 && set.Valid&fuse.FATTR_SIZE != 0 {
			file.size = set.Size
			_, _, _ = unix.RawSyscall(unix.SYS_FTRUNCATE, file.fd, uintptr(file.size), 0)
		} else if file.fd != 0 { // a write may have changed it
			end, _, _ := unix.RawSyscall(unix.SYS_LSEEK, file.fd, 0, unix.SEEK_END)
			file.size = uint64(end)
		}
		reply := at[fuse.AttrOut](out)
		reply.AttrValid, reply.Attr = 3600, f.attr(h.NodeId)
		return size(reply), 0
	case 10, 11: // UNLINK, RMDIR
		delete(file.names, string(name(size(h))))
		return 0, 0
	case 2: // FORGET
		f.forget(h.NodeId)
		return -1, 0
	case 42: // BATCH_FORGET
		for offset := size(h) + 8; offset < len(in); offset += 16 {
			f.forget(*at[uint64](in[offset:]))
		}
		return -1, 0
	case 18, 29: // RELEASE, RELEASEDIR
		return 0, 0
	}
	return 0, unix.ENOSYS
}

func (f *floor) add(dir *floorFile, name []byte, file *floorFile, out []byte) int {
	f.last++
	dir.names[string(name)], f.files[f.last] = f.last, file
	return f.entry(f.last, at[fuse.EntryOut](out))
}

// list fills out with a directory's entries from an offset on.
func (f *floor) list(dir *floorFile, offset uint64, out []byte) int {
	if offset == 0 {
		dir.listed = slices.Sorted(maps.Keys(dir.names))
	}
	reply := out[:0]
	for ; offset < uint64(len(dir.listed)) && len(out)-len(reply) > 32+unix.NAME_MAX; offset++ {
		name := dir.listed[offset]
		if id := dir.names[name]; id != 0 {
			reply = binary.NativeEndian.AppendUint64(reply, id)
			reply = binary.NativeEndian.AppendUint64(reply, offset+1)
			reply = binary.NativeEndian.AppendUint32(reply, uint32(len(name)))
			reply = binary.NativeEndian.AppendUint32(reply, f.files[id].mode>>12)
			reply = append(append(reply, name...), make([]byte, -len(name)&7)...)
		}
	}
	return len(reply)
}

func (f *floor) attr(id uint64) fuse.Attr {
	return fuse.Attr{Ino: id, Mode: f.files[id].mode, Nlink: 1, Size: f.files[id].size}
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
	if file := f.files[id]; file != nil && file.fd != 0 {
		backing := int32(file.backing)
		_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(f.dev), 0x4004e502, uintptr(unsafe.Pointer(&backing)))
		_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, file.fd, 0, 0)
	}
	delete(f.files, id)
}
