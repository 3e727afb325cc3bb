package core_test

import (
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "shmgc/tests/harness"
)

var (
	seed  = flag.Uint64("seed", 1, "the first seed of the differential test")
	seeds = flag.Uint64("seeds", 6, "how many seeds it tries")
)

// world is one filesystem under test, and the files open on it.
type world struct {
	root string
	fds  [4]int
	// userns avoids a listed difference: there, write-back drops setuid bits.
	userns bool
}

// operate draws one operation from r, makes it, and describes it and its result.
func (w *world) operate(r *rand.Rand) string {
	names := []string{"a", "b", "c", "d", "d/a", "d/b", "d/d", "d/d/a", "a/b"}
	name, other := names[r.IntN(len(names))], names[r.IntN(len(names))]
	path, to, fd := w.root+"/"+name, w.root+"/"+other, &w.fds[r.IntN(len(w.fds))]
	mode := []uint32{0o777, 0o777, 0o755, 0o700, 0o666, 0o640, 0o444, 0o1777, 0o2775, 0o4755}[r.IntN(10)]
	offset, size, pick := r.Int64N(20000), 1+r.IntN(9000), r.IntN(1<<20)
	uid := []int{0, Alice, Alice, Bob}[r.IntN(4)]
	op := r.IntN(33)

	_ = unix.Setfsgid(uid)
	_ = unix.Setfsuid(uid)
	defer func() { _, _ = unix.Setfsuid(0), unix.Setfsgid(0) }()
	say := func(call string, results ...any) string {
		return fmt.Sprintf("uid %d: %s (%s %s mode %o offset %d size %d pick %d): %v", uid, call, name, other, mode, offset, size, pick, results)
	}
	buf := make([]byte, size)
	var st unix.Stat_t
	switch op {
	case 0, 1, 2, 3:
		flags := []int{unix.O_RDONLY, unix.O_WRONLY, unix.O_RDWR, unix.O_RDWR}[pick%4] | unix.O_NONBLOCK | unix.O_CLOEXEC |
			[]int{0, unix.O_CREAT, unix.O_CREAT, unix.O_CREAT | unix.O_EXCL, unix.O_CREAT | unix.O_TRUNC, unix.O_APPEND, unix.O_NOFOLLOW}[pick/4%7]
		opened, err := unix.Open(path, flags, mode)
		if err == nil {
			unix.Close(*fd)
			*fd = opened
		}
		return say(fmt.Sprintf("open %#o", flags), err)
	case 4:
		err := unix.Close(*fd)
		*fd = -1
		return say("close", err)
	case 5, 6:
		for i := range buf {
			buf[i] = byte(pick + i)
		}
		n, err := unix.Pwrite(*fd, buf, offset)
		return say("pwrite", n, err)
	case 7:
		n, err := unix.Pread(*fd, buf, offset)
		return say("pread", n, crc32.ChecksumIEEE(buf), err)
	case 8:
		return say("ftruncate", unix.Ftruncate(*fd, offset))
	case 9:
		return say("truncate", unix.Truncate(path, offset))
	case 10:
		how := []uint32{0, unix.FALLOC_FL_KEEP_SIZE, unix.FALLOC_FL_KEEP_SIZE | unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_COLLAPSE_RANGE}[pick%4]
		return say("fallocate", unix.Fallocate(*fd, how, offset, int64(size)))
	case 11:
		if unix.Fstat(*fd, &st) != nil || st.Size == 0 || w.userns && st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
			return say("nothing to map")
		}
		mapped, err := unix.Mmap(*fd, 0, int(st.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return say("mmap", err)
		}
		mapped[offset%st.Size] = byte(pick)
		return say("mmap", crc32.ChecksumIEEE(mapped), unix.Munmap(mapped))
	case 12, 13:
		return say("unlink", unix.Unlink(path))
	case 14:
		return say("mkdir", unix.Mkdir(path, mode))
	case 15:
		return say("rmdir", unix.Rmdir(path))
	case 16, 17:
		flags := []uint{0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE}[pick%4]
		return say("rename", unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, to, flags))
	case 18:
		return say("link", unix.Link(path, to))
	case 19:
		return say("symlink", unix.Symlink(other, path))
	case 20:
		return say("chmod", unix.Chmod(path, mode))
	case 21:
		return say("lchown", unix.Lchown(path, []int{-1, Alice, Bob}[pick%3], []int{-1, Alice, Bob}[pick/3%3]))
	case 22:
		return say("lstat", unix.Lstat(path, &st), describe(&st))
	case 23:
		return say("fstat", unix.Fstat(*fd, &st), describe(&st))
	case 24:
		when := unix.Timespec{Sec: int64(pick), Nsec: offset}
		if err := unix.UtimesNano(path, []unix.Timespec{when, when}); err != nil {
			return say("utimens", err)
		}
		return say("utimens", unix.Stat(path, &st), st.Mtim)
	case 26:
		return say("set access ACL", unix.Setxattr(path, accessACL, aclFor([]uint32{Alice, Bob}[pick%2], uint32(pick/2%8), uint32(pick/16%8)), 0))
	case 27:
		return say("set default ACL", unix.Setxattr(path, defaultACL, aclFor([]uint32{Alice, Bob}[pick%2], uint32(pick/2%8), uint32(pick/16%8)), 0))
	case 28:
		attr := []string{accessACL, defaultACL}[pick%2]
		if pick%8 < 2 {
			return say("remove ACL", unix.Removexattr(path, attr))
		}
		acl := make([]byte, 128)
		n, err := unix.Getxattr(path, attr, acl)
		return say("get ACL", acl[:max(n, 0)], err)
	case 29:
		unix.Umask([]int{0, 0o002, 0o022, 0o077}[pick%4])
		return say("umask")
	case 30, 31:
		return say("copy what is not a hole under a live mapping", w.copyData(*fd, offset, byte(pick)))
	case 25:
		return say("mknod", unix.Mknod(path, []uint32{unix.S_IFREG, unix.S_IFSOCK, unix.S_IFIFO}[pick%3]|mode, 0))
	}
	entries, err := os.ReadDir(path)
	return say("readdir", entries, strings.ReplaceAll(fmt.Sprint(err), w.root, ""))
}

// copyData stores a byte through a mapping, and sums the file up as cp would copy it.
func (w *world) copyData(fd int, offset int64, value byte) any {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Size == 0 || w.userns && st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return "nothing to map"
	}
	mapped, err := unix.Mmap(fd, 0, int(st.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(mapped) }()
	mapped[offset%st.Size] = value | 1
	copied := make([]byte, st.Size)
	for from, err := unix.Seek(fd, 0, unix.SEEK_DATA); err == nil; {
		to, _ := unix.Seek(fd, from, unix.SEEK_HOLE)
		copy(copied[from:to], mapped[from:to])
		from, err = unix.Seek(fd, to, unix.SEEK_DATA)
	}
	_ = unix.Fstat(fd, &st)
	return []any{crc32.ChecksumIEEE(copied), st.Blocks > 0}
}

func describe(st *unix.Stat_t) string {
	return fmt.Sprintf("mode %o, %d links, owner %d:%d, size %d", st.Mode, st.Nlink, st.Uid, st.Gid, st.Size)
}

// tree describes all that is in w, and empties it.
func (w *world) tree(e *Env) (all []string) {
	for _, fd := range w.fds {
		unix.Close(fd)
	}
	e.Must(filepath.WalkDir(w.root, func(path string, d fs.DirEntry, err error) error {
		var st unix.Stat_t
		var contents []byte
		if err == nil && d.Type().IsRegular() {
			contents, err = os.ReadFile(path)
		}
		e.Must(unix.Lstat(path, &st))
		all = append(all, fmt.Sprintln(strings.TrimPrefix(path, w.root), describe(&st), crc32.ChecksumIEEE(contents)))
		return err
	}))
	e.Must(os.RemoveAll(w.root))
	return all
}

func TestSameResultsAsTmpfs(t *testing.T) {
	EachPath(t, func(e *Env) {
		e.NeedRoot()
		e.Mount("unlink=strict")
		filler := e.Actor()
		filler.Do("fallocate", filler.Do("shm_open", "filler", Exclusive, 0o600), 7<<20)
		runtime.LockOSThread()
		for s := *seed; s < *seed+*seeds; s++ {
			// In a store that is nearly full, files are freed at once and not when the kernel forgets them.
			e.Run(Shmgc, "mount", "-o", "remount,size="+[]string{"4g", "4g", "8m"}[s%3])
			var logs [2][]string
			for i, dir := range []string{Scratch, Shm} {
				w := &world{dir + "/world", [4]int{-1, -1, -1, -1}, e.Way == UserNS}
				unix.Umask(0o002)
				e.Must(unix.Mkdir(w.root, 0))
				e.Must(unix.Chmod(w.root, []uint32{0o777, 0o1777}[s%2]))
				for r := rand.New(rand.NewPCG(s, 0)); len(logs[i]) < Fewer(3000); {
					logs[i] = append(logs[i], w.operate(r))
				}
				logs[i] = append(logs[i], w.tree(e)...)
			}
			for i := range min(len(logs[0]), len(logs[1])) {
				if logs[0][i] != logs[1][i] {
					before := slices.DeleteFunc(logs[0][:i], func(line string) bool { return !strings.Contains(line, "<nil>") })
					e.Fatalf("seed %d, step %d, after:\n%s\ntmpfs: %s\nshmgc: %s", s, i, strings.Join(before[max(len(before)-12, 0):], "\n"), logs[0][i], logs[1][i])
				}
			}
			e.Equal("entries at the end", len(logs[1]), len(logs[0]))
		}
	})
}
