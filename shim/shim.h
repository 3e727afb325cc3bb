// libshmgc: preload it, and shmgc learns exactly what a program does with shared memory.
//
// Each call is made as the program asked. The library starts no thread, keeps no
// descriptor, takes no lock and calls no malloc, so it is safe with threads,
// fork, vfork and signal handlers.
//
//   base.c                   settings, debug lines, and the way to libc's own functions
//   daemon.c                 questions to a watcher, over its socket
//   ring.c                   reports to a watcher, through shared memory
//   path.c                   which paths lead into /dev/shm
//   open.c, size.c, names.c  the calls on files
//   sysv.c                   shmget and shmat
//   exec.c, preload.c        keep the library out of programs that cannot load it
//
// One build loads on musl, and on glibc 2.17 and all that came after. So the
// Makefile links no library, and every symbol goes without a version.
#pragma once
#define _GNU_SOURCE
// These would turn the functions that are defined here into others.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

// struct loader has the functions of <dlfcn.h>. dlvsym is NULL on musl.
struct loader {
    __typeof__(dlsym) *dlsym;
    __typeof__(dlopen) *dlopen;
    __typeof__(dlerror) *dlerror;
    __typeof__(dladdr) *dladdr;
    void *(*dlvsym)(void *library, const char *name, const char *version);
};

struct loader loader(void);

// struct next is a function that this library stands in front of.
struct next {
    const char *name;
    _Atomic(void *) function;
};

// find_next looks one up, unless that is done. It returns NULL if libc has none, and keeps errno.
void *find_next(struct next *next);

// DECLARE_NEXT(open) goes before the definition of open, and NEXT(open) is then
// libc's. All are looked up at the start, since dlsym is not for a signal handler.
#define DECLARE_NEXT(name) static struct next next_##name __attribute__((section("shmgc_next"), used, aligned(16))) = {#name, NULL}
#define NEXT(name) ((__typeof__(&name))find_next(&next_##name))

// has_started says that they have been. An allocator may open a file sooner, and dlsym may call that.
extern bool has_started;

// setting returns a variable of the environment, or NULL if it is empty or the program is setuid.
const char *setting(const char *name);

// struct settings is what the environment said at the start, since a program may clear that.
struct settings {
    char dir[256];     // SHMGC_DIR or /dev/shm, without a slash at its end
    size_t dir_length;
    char socket[108];  // SHMGC_SOCKET, or empty
};

const struct settings *settings(void);

// struct text has room for a message of sysv.c, a socket's name or a debug line. What is more is cut off.
struct text {
    size_t length;
    char bytes[160];
};

void add(struct text *t, const char *s);
// add_number writes at least so many digits.
void add_number(struct text *t, uint64_t n, unsigned base, int digits);

// debug prints a message and its answer under SHMGC_DEBUG. error is an errno, or 0.
void debug(const char *message, int error);

// The questions to a watcher: see internal/control/shim/question.go.
enum question {
    HELLO = 'h',
    COVER = 'c',
    EXCLUSIVE = 'x',
    HINDERED = 'd',
    SEMAPHORE = 's',
    SPACE = 'z',
    UNLINK = 'u',
    SYSV = 'v',
};

// ask returns whether the watcher of the directory says yes. Unless received is
// NULL, a descriptor comes with that. It keeps errno.
bool ask(enum question question, const char *text, uint64_t number, int *received);

// is_quiet reports whether ask would say no without asking.
bool is_quiet(void);

#define SECOND UINT64_C(1000000000)

// now returns the nanoseconds since boot. It passes by libraries that fake the time, and use shared memory for that.
uint64_t now(void);
