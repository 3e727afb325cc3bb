// The calls that give a file its size, which is what tells a segment from a plain file.
#include "ring.h"

#include <fcntl.h>
#include <sys/statfs.h>

// musl has these as macros.
#undef ftruncate64
#undef fallocate64
#undef posix_fallocate64

// struct sizing is such a call that is under way.
struct sizing {
    struct stat st;
    struct report report;
};

static bool is_watched(struct ring *ring, int fd, struct stat *st) {
    int saved = errno;
    bool yes = ring && syscall(SYS_fstat, fd, st) == 0 && is_watched_file(ring, st);
    errno = saved;
    return yes;
}

// Only its maker can make a segment of a file, and that has a ring already.
static void begin(struct sizing *s, int fd, bool gives_size) {
    struct ring *ring = gives_size ? own_ring(false) : NULL;
    s->report.slot = NULL;
    if (is_watched(ring, fd, &s->st) && s->st.st_size == 0)
        s->report = begin_report(ring, (struct intent){.deed = SIZES, .inode = s->st.st_ino});
}

static void end(struct sizing *s, bool has_failed) { end_report(s->report, has_failed ? NULL : &s->st); }

// is_room_made asks the watcher to remove orphans, so that a file can have pages for a range.
static bool is_room_made(int fd, off_t offset, off_t length) {
    struct stat st;
    if (!is_watched(own_ring(true), fd, &st))
        return false;
    off_t missing = offset + length - st.st_blocks * 512;
    if (missing > length) // there is a hole before it
        missing = length;
    return ask(SPACE, "", missing > 0 ? (uint64_t)missing : 0, NULL);
}

// make_room_ahead is for ftruncate, which takes no space and so never fails for want of
// it. The program would get SIGBUS later. A small file is not worth the look.
static void make_room_ahead(int fd, off_t size) {
    int saved = errno;
    struct stat file;
    struct statfs st;
    if (size >= 256 << 10 && is_watched(own_ring(false), fd, &file) && syscall(SYS_fstatfs, fd, &st) == 0 && st.f_blocks > 0 &&
        (off_t)(st.f_bavail * st.f_bsize) < size - file.st_blocks * 512)
        is_room_made(fd, 0, size);
    errno = saved;
}

#define FTRUNCATE(name)                    \
    DECLARE_NEXT(name);                    \
    EXPORT int name(int fd, off_t size) {  \
        struct sizing s;                   \
        make_room_ahead(fd, size);         \
        begin(&s, fd, size > 0);           \
        int result = NEXT(name)(fd, size); \
        end(&s, result != 0);              \
        return result;                     \
    }
FTRUNCATE(ftruncate)
FTRUNCATE(ftruncate64)

// error is where the call leaves its errno.
#define FALLOCATE(name, gives_size, error, parameters, arguments)                 \
    DECLARE_NEXT(name);                                                           \
    EXPORT int name parameters {                                                  \
        int before = errno;                                                       \
        struct sizing s;                                                          \
        begin(&s, fd, gives_size);                                                \
        int result = NEXT(name) arguments;                                        \
        if (result != 0 && error == ENOSPC && is_room_made(fd, offset, length)) { \
            errno = before;                                                       \
            result = NEXT(name) arguments;                                        \
        }                                                                         \
        end(&s, result != 0);                                                     \
        return result;                                                            \
    }
FALLOCATE(fallocate, mode == 0, errno, (int fd, int mode, off_t offset, off_t length), (fd, mode, offset, length))
FALLOCATE(fallocate64, mode == 0, errno, (int fd, int mode, off_t offset, off_t length), (fd, mode, offset, length))
FALLOCATE(posix_fallocate, true, result, (int fd, off_t offset, off_t length), (fd, offset, length))
FALLOCATE(posix_fallocate64, true, result, (int fd, off_t offset, off_t length), (fd, offset, length))
