// libshmgc: preload it, and shmgc collects a program's System V shared memory.
//
// It tells the daemon of each shmget and shmat by getting an extended attribute
// of the mount whose name is the message (internal/sysv/message.go). That is
// one system call, with no descriptor, lock or state, so it is safe with threads,
// fork and signal handlers. The real call is made whatever the daemon answers.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define PREFIX "system.shmgc.sysv."
#define VERSION "1"

// One build loads on glibc 2.17 and all that came after. dlsym moved from libdl
// into libc in 2.34, under a new version, so the Makefile links no library and
// every symbol goes without a version. dlsym is weak since an older program may
// not have libdl loaded. Then no other library can have found the real functions
// either, and the system calls stand in.
#pragma weak dlsym

// Room for the longest message and the longest debug line.
struct text {
    size_t length;
    char bytes[128];
};

static void add(struct text *t, const char *s) {
    while (*s && t->length < sizeof t->bytes - 1)
        t->bytes[t->length++] = *s++;
    t->bytes[t->length] = '\0';
}

static void add_number(struct text *t, uint64_t n, unsigned base) {
    char digits[24], *first = digits + sizeof digits - 1;
    *first = '\0';
    do
        *--first = "0123456789abcdef"[n % base];
    while (n /= base);
    add(t, first);
}

// A setuid program takes no orders from its caller's environment.
static const char *setting(const char *name) {
    const char *value = getauxval(AT_SECURE) ? NULL : getenv(name);
    return value && *value ? value : NULL;
}

static void debug(const char *message, int error) {
    const char *level = setting("SHMGC_DEBUG");
    if (!level || strcmp(level, "0") == 0)
        return;
    struct text line = {0};
    add(&line, "libshmgc: ");
    add(&line, message);
    if (error == 0) {
        add(&line, ": ok");
    } else if (error == ENOTSUP || error == ENODATA || error == ENOENT) {
        add(&line, ": no shmgc mount; see SHMGC_DIR");
    } else {
        add(&line, ": errno ");
        add_number(&line, (uint64_t)error, 10);
    }
    add(&line, "\n");
    // Unlike write, this is no cancellation point, and neither is shmget.
    syscall(SYS_write, STDERR_FILENO, line.bytes, line.length);
}

// tell sends one message and returns whether the daemon took it. errno is kept.
static int tell(const char *op, const uint64_t *numbers, size_t count) {
    int saved = errno;
    struct text name = {0};
    add(&name, PREFIX VERSION ".");
    add(&name, op);
    for (size_t i = 0; i < count; i++) {
        add(&name, ".");
        add_number(&name, numbers[i], 16);
    }
    const char *dir = setting("SHMGC_DIR");
    int error = getxattr(dir ? dir : "/dev/shm", name.bytes, NULL, 0) < 0 ? errno : 0;
    debug(name.bytes + strlen(PREFIX), error);
    errno = saved;
    return error == 0;
}

static int raw_shmget(key_t key, size_t size, int flags) { return (int)syscall(SYS_shmget, key, size, flags); }
static void *raw_shmat(int id, const void *address, int flags) { return (void *)syscall(SYS_shmat, id, address, flags); }

// next finds the function that this library stands in front of, on first use,
// so that a program without System V calls runs no code of it.
static void *next(_Atomic(void *) *cache, const char *name, void *fallback) {
    void *function = atomic_load_explicit(cache, memory_order_relaxed);
    if (!function) {
        int saved = errno;
        function = dlsym ? dlsym(RTLD_NEXT, name) : fallback;
        errno = saved;
        atomic_store_explicit(cache, function, memory_order_relaxed);
    }
    return function;
}

// The daemon hears of the call first, so that it knows what to look for if the
// process is killed before it can report the result.
EXPORT int shmget(key_t key, size_t size, int flags) {
    static _Atomic(void *) cache;
    int (*real)(key_t, size_t, int) = (int (*)(key_t, size_t, int))next(&cache, "shmget", (void *)raw_shmget);

    int heard = tell("g", (uint64_t[]){(uint32_t)key, size, (uint32_t)flags}, 3);
    int id = real(key, size, flags);
    if (heard && id >= 0)
        tell("r", (uint64_t[]){(uint64_t)id}, 1);
    else if (heard)
        tell("f", NULL, 0);
    return id;
}

// The daemon hears of this first too, so that it cannot collect the segment in between.
EXPORT void *shmat(int id, const void *address, int flags) {
    static _Atomic(void *) cache;
    void *(*real)(int, const void *, int) = (void *(*)(int, const void *, int))next(&cache, "shmat", (void *)raw_shmat);

    if (id >= 0)
        tell("a", (uint64_t[]){(uint64_t)id}, 1);
    return real(id, address, flags);
}
