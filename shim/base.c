#include "shim.h"

#include <stdlib.h>
#include <sys/auxv.h>
#include <time.h>

void add(struct text *t, const char *s) {
    while (*s && t->length < sizeof t->bytes - 1)
        t->bytes[t->length++] = *s++;
    t->bytes[t->length] = '\0';
}

void add_number(struct text *t, uint64_t n, unsigned base, int digits) {
    char room[24], *first = room + sizeof room - 1;
    *first = '\0';
    for (; n > 0 || digits > 0; n /= base, digits--)
        *--first = "0123456789abcdef"[n % base];
    add(t, first);
}

uint64_t now(void) {
    struct timespec t = {0};
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &t);
    return (uint64_t)t.tv_sec * 1000000000 + (uint64_t)t.tv_nsec;
}

const char *setting(const char *name) {
    const char *value = getauxval(AT_SECURE) ? NULL : getenv(name);
    return value && *value ? value : NULL;
}

static struct settings at_start;

static void read_settings(void) {
    const char *dir = setting("SHMGC_DIR"), *socket = setting("SHMGC_SOCKET");
    if (!dir || strlen(dir) >= sizeof at_start.dir)
        dir = "/dev/shm";
    size_t length = strlen(dir);
    while (length > 1 && dir[length - 1] == '/')
        length--;
    memcpy(at_start.dir, dir, length);
    at_start.dir[length] = '\0';
    if (socket && strlen(socket) < sizeof at_start.socket)
        strcpy(at_start.socket, socket);
    at_start.dir_length = length;
}

const struct settings *settings(void) {
    if (at_start.dir_length == 0) // another library's constructor has come first
        read_settings();
    return &at_start;
}

void debug(const char *message, int error) {
    const char *level = setting("SHMGC_DEBUG");
    if (!level || strcmp(level, "0") == 0)
        return;
    struct text line = {0};
    add(&line, "libshmgc: ");
    add(&line, message);
    if (error == 0) {
        add(&line, ": ok");
    } else if (error == ENOTSUP || error == ENODATA || error == ENOENT) {
        add(&line, ": no shmgc mount or watcher; see SHMGC_DIR");
    } else {
        add(&line, ": errno ");
        add_number(&line, (uint64_t)error, 10, 1);
    }
    add(&line, "\n");
    // Unlike write, this is no cancellation point, and neither is shmget.
    syscall(SYS_write, STDERR_FILENO, line.bytes, line.length);
}

// Before glibc 2.34 these are in libdl, which a program need not have loaded. From then
// on an image need not have that file. So it is loaded here, by libc's own way of those days.
#pragma weak dlsym
#pragma weak dlopen
#pragma weak dlerror
#pragma weak dladdr
extern void *dlvsym(void *library, const char *name, const char *version) __attribute__((weak));
extern void *__libc_dlopen_mode(const char *name, int mode) __attribute__((weak));
extern void *__libc_dlsym(void *library, const char *name) __attribute__((weak));

struct loader loader(void) {
    if (dlsym)
        return (struct loader){dlsym, dlopen, dlerror, dladdr, dlvsym};
    void *libdl = __libc_dlopen_mode("libdl.so.2", RTLD_LAZY);
    return (struct loader){__libc_dlsym(libdl, "dlsym"), __libc_dlsym(libdl, "dlopen"), __libc_dlsym(libdl, "dlerror"),
                           __libc_dlsym(libdl, "dladdr"), __libc_dlsym(libdl, "dlvsym")};
}

// This library's code lies between its header and its data.
extern const char __ehdr_start[] __attribute__((visibility("hidden")));

// after_this passes over this library's own function, which comes back if another preload wraps dlsym.
static void *after_this(struct loader dl, const char *name) {
    char *function = dl.dlsym(RTLD_NEXT, name);
    return (uintptr_t)function >= (uintptr_t)__ehdr_start && (uintptr_t)function < (uintptr_t)&at_start ? NULL : function;
}

// Before glibc 2.34 some functions are in the last two, which a plugin may have loaded for itself alone.
static const char *const side_libraries[] = {"libc.so.6", "librt.so.1", "libpthread.so.0"};

// musl has no open64 and the like, and gives open to an old program that asks for it.
static void *find_without_64(const char *name) {
    struct text shorter = {0};
    add(&shorter, name);
    shorter.bytes[shorter.length - 2] = '\0';
    return strcmp(name + shorter.length - 2, "64") == 0 ? after_this(loader(), shorter.bytes) : NULL;
}

void *find_next(struct next *next) {
    void *function = atomic_load_explicit(&next->function, memory_order_relaxed);
    if (function)
        return function;
    int saved = errno;
    struct loader dl = loader();
    function = after_this(dl, next->name);
    for (size_t i = 0; !function && i < sizeof side_libraries / sizeof *side_libraries; i++) {
        void *library = dl.dlopen(side_libraries[i], RTLD_LAZY);
        function = library ? dl.dlsym(library, next->name) : NULL;
    }
    if (!function)
        function = find_without_64(next->name);
    atomic_store_explicit(&next->function, function, memory_order_relaxed);
    errno = saved;
    return function;
}

// The linker puts these around all that DECLARE_NEXT has declared.
extern struct next __start_shmgc_next[] __attribute__((visibility("hidden")));
extern struct next __stop_shmgc_next[] __attribute__((visibility("hidden")));

bool has_started;

__attribute__((constructor)) static void start(void) {
    int saved = errno;
    read_settings();
    struct loader dl = loader();
    for (struct next *next = __start_shmgc_next; next < __stop_shmgc_next; next++) {
        if (!atomic_load_explicit(&next->function, memory_order_relaxed))
            atomic_store_explicit(&next->function, after_this(dl, next->name), memory_order_relaxed);
    }
    dl.dlerror(); // which would tell the program of one that libc lacks
    has_started = true;
    errno = saved;
}
