// The calls that open a file. Those that libc makes within itself cannot be
// interposed, so each family is wrapped. An open is reported before it is made, so
// that a process that is killed right after it leaks nothing.
#include "path.h"
#include "ring.h"

#include <dirent.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// musl has these as macros.
#undef open64
#undef openat64
#undef creat64
#undef mkstemp64
#undef mkostemp64
#undef mkstemps64
#undef mkostemps64
#undef fopen64
#undef freopen64

// struct opening is an open that is under way.
struct opening {
    struct path path;
    int flags;
    uint16_t by;  // BY_SHM_OPEN, BY_SEM_OPEN or 0
    uint8_t wild; // see struct intent
    bool is_inside;
    int tries, errno_before;
    struct report report;
};

static uint16_t how_of(int flags) {
    int access = flags & (O_RDONLY | O_WRONLY | O_RDWR);
    return (uint16_t)((access != O_WRONLY ? READS : 0) | (access != O_RDONLY ? WRITES : 0) | (flags & O_CREAT ? CREATES : 0) |
                      (flags & O_EXCL ? EXCLUDES : 0) | (flags & O_NOFOLLOW ? NO_FOLLOW : 0));
}

static void begin(struct opening *o) {
    o->is_inside = may_be_inside(o->path);
    if (!o->is_inside)
        return;
    o->errno_before = errno;
    if (o->flags & (O_DIRECTORY | O_PATH)) { // or O_TMPFILE
        note_directory();
        return;
    }
    struct ring *ring = own_ring(true);
    if (ring)
        o->report = begin_report(ring, (struct intent){OPENS, o->wild, how_of(o->flags) | o->by, hash_name(base_name(o->path.text)), 0});
}

// is_way_cleared asks the watcher to remove the orphan that a create has failed on.
static bool is_way_cleared(struct opening *o) {
    if (!(o->flags & O_CREAT) || o->wild || ++o->tries > 2)
        return false;
    if (errno == EEXIST)
        return ask_about(EXCLUSIVE, o->path);
    if (errno == EACCES && how_of(o->flags) & WRITES)
        return ask_about(HINDERED, o->path);
    return errno == ENOSPC && ask_about(SPACE, o->path);
}

// end takes the file that is open now, or NULL, and returns whether to try again.
static bool end(struct opening *o, bool has_failed, const struct stat *st) {
    end_report(o->report, st);
    o->report.slot = NULL;
    if (!has_failed || !is_way_cleared(o))
        return false;
    errno = o->errno_before;
    return true;
}

static bool end_with_fd(struct opening *o, int fd) {
    if (!o->is_inside)
        return false;
    int saved = errno;
    struct stat st;
    bool is_known = fd >= 0 && o->report.slot && syscall(SYS_fstat, fd, &st) == 0;
    if (is_known && S_ISDIR(st.st_mode))
        note_directory();
    errno = saved;
    return end(o, fd < 0, is_known ? &st : NULL);
}

// RETURN_FD is the body of a function that opens a descriptor by call. What follows describes a struct opening.
#define RETURN_FD(call, ...)          \
    struct opening o = {__VA_ARGS__}; \
    int fd;                           \
    do {                              \
        begin(&o);                    \
        fd = call;                    \
    } while (end_with_fd(&o, fd));    \
    return fd

#define READ_MODE(flags)                                                                          \
    va_list rest;                                                                                 \
    va_start(rest, flags);                                                                        \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
    va_end(rest)

static int raw_open(int dir, const char *path, int flags, mode_t mode) { return (int)syscall(SYS_openat, dir, path, flags, mode); }

#define OPEN(name)                                                                                     \
    DECLARE_NEXT(name);                                                                                \
    EXPORT int name(const char *path, int flags, ...) {                                                \
        READ_MODE(flags);                                                                              \
        RETURN_FD(has_started ? NEXT(name)(path, flags, mode) : raw_open(AT_FDCWD, path, flags, mode), \
                  .path = {AT_FDCWD, path}, .flags = flags);                                           \
    }
OPEN(open)
OPEN(open64)

#define OPENAT(name)                                                                                   \
    DECLARE_NEXT(name);                                                                                \
    EXPORT int name(int dir, const char *path, int flags, ...) {                                       \
        READ_MODE(flags);                                                                              \
        RETURN_FD(has_started ? NEXT(name)(dir, path, flags, mode) : raw_open(dir, path, flags, mode), \
                  .path = {dir, path}, .flags = flags);                                                \
    }
OPENAT(openat)
OPENAT(openat64)

#define FORTIFIED_OPEN(name)                                                          \
    DECLARE_NEXT(name);                                                               \
    EXPORT int name(const char *path, int flags) {                                    \
        RETURN_FD(NEXT(name)(path, flags), .path = {AT_FDCWD, path}, .flags = flags); \
    }
FORTIFIED_OPEN(__open_2)
FORTIFIED_OPEN(__open64_2)

#define FORTIFIED_OPENAT(name)                                                        \
    DECLARE_NEXT(name);                                                               \
    EXPORT int name(int dir, const char *path, int flags) {                           \
        RETURN_FD(NEXT(name)(dir, path, flags), .path = {dir, path}, .flags = flags); \
    }
FORTIFIED_OPENAT(__openat_2)
FORTIFIED_OPENAT(__openat64_2)

#define CREAT(name)                                                                               \
    DECLARE_NEXT(name);                                                                           \
    EXPORT int name(const char *path, mode_t mode) {                                              \
        RETURN_FD(NEXT(name)(path, mode), .path = {AT_FDCWD, path}, .flags = O_CREAT | O_WRONLY); \
    }
CREAT(creat)
CREAT(creat64)

DECLARE_NEXT(shm_open);
EXPORT int shm_open(const char *name, int flags, mode_t mode) {
    RETURN_FD(NEXT(shm_open)(name, flags, mode), .path = {IN_DEV_SHM, name}, .flags = flags | O_NOFOLLOW, .by = BY_SHM_OPEN);
}

// wild_in returns the wild of a template whose XXXXXX is followed by so many bytes.
static uint8_t wild_in(const char *template, int suffix) { return (uint8_t)(strlen(base_name(template)) - (size_t)suffix - 5); }

#define MKSTEMP(name, suffix, parameters, arguments)                                                      \
    DECLARE_NEXT(name);                                                                                   \
    EXPORT int name parameters {                                                                          \
        RETURN_FD(NEXT(name) arguments, .path = {AT_FDCWD, template}, .flags = O_CREAT | O_EXCL | O_RDWR, \
                  .wild = wild_in(template, suffix));                                                     \
    }
MKSTEMP(mkstemp, 0, (char *template), (template))
MKSTEMP(mkstemp64, 0, (char *template), (template))
MKSTEMP(mkostemp, 0, (char *template, int flags), (template, flags))
MKSTEMP(mkostemp64, 0, (char *template, int flags), (template, flags))
MKSTEMP(mkstemps, suffix, (char *template, int suffix), (template, suffix))
MKSTEMP(mkstemps64, suffix, (char *template, int suffix), (template, suffix))
MKSTEMP(mkostemps, suffix, (char *template, int suffix, int flags), (template, suffix, flags))
MKSTEMP(mkostemps64, suffix, (char *template, int suffix, int flags), (template, suffix, flags))

static int flags_of(const char *mode) {
    int flags = mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT;
    for (; *mode && *mode != ','; mode++) {
        if (*mode == '+')
            flags = (flags & ~O_WRONLY) | O_RDWR;
        if (*mode == 'x')
            flags |= O_EXCL;
    }
    return flags;
}

// A freopen that fails has closed its stream, so it starts with no tries left.
#define FOPEN(name, tries_used, parameters, arguments)                                               \
    DECLARE_NEXT(name);                                                                              \
    EXPORT FILE *name parameters {                                                                   \
        struct opening o = {.path = {AT_FDCWD, path}, .flags = flags_of(mode), .tries = tries_used}; \
        FILE *file;                                                                                  \
        do {                                                                                         \
            begin(&o);                                                                               \
            file = NEXT(name) arguments;                                                             \
        } while (o.is_inside && end_with_fd(&o, file ? fileno(file) : -1));                          \
        return file;                                                                                 \
    }
FOPEN(fopen, 0, (const char *path, const char *mode), (path, mode))
FOPEN(fopen64, 0, (const char *path, const char *mode), (path, mode))
FOPEN(freopen, 2, (const char *path, const char *mode, FILE *stream), (path, mode, stream))
FOPEN(freopen64, 2, (const char *path, const char *mode, FILE *stream), (path, mode, stream))

DECLARE_NEXT(opendir);
EXPORT DIR *opendir(const char *path) {
    if (may_be_inside((struct path){AT_FDCWD, path}))
        note_directory();
    return NEXT(opendir)(path);
}

static bool look_up(const char *path, struct stat *st) {
    int saved = errno;
    bool is_there = syscall(SYS_newfstatat, AT_FDCWD, path, st, AT_SYMLINK_NOFOLLOW) == 0;
    errno = saved;
    return is_there;
}

// A semaphore whose last holder was killed may be locked for ever, and the open
// would not fail. So this is the one question that comes before a call.
DECLARE_NEXT(sem_open);
EXPORT sem_t *sem_open(const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    unsigned value = flags & O_CREAT ? va_arg(rest, unsigned) : 0;
    va_end(rest);

    char path[SEMAPHORE_PATH];
    struct opening o = {{AT_FDCWD, semaphore_path(path, name)}, (flags & (O_CREAT | O_EXCL)) | O_RDWR | O_NOFOLLOW, .by = BY_SEM_OPEN};
    struct stat st;
    if (!(flags & O_EXCL) && may_be_inside(o.path) && own_ring(true) && look_up(path, &st))
        ask_about(SEMAPHORE, o.path);
    sem_t *semaphore;
    bool is_known;
    do {
        begin(&o);
        semaphore = NEXT(sem_open)(name, flags, mode, value);
        is_known = semaphore != SEM_FAILED && o.report.slot && look_up(path, &st);
    } while (o.is_inside && end(&o, semaphore == SEM_FAILED, is_known ? &st : NULL));
    return semaphore;
}
