// The calls that start a program, each with the environment that preload.c says.
// libc's call each other directly, so every name is here. system and popen start
// a shell, which has the library itself.
#include "preload.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>

DECLARE_NEXT(execve);
static int run(const char *path, char *const argv[], char *const envp[]) {
    return NEXT(execve)(path, argv, ENVIRONMENT_FOR(envp, AT_FDCWD, path, false));
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[]) { return run(path, argv, envp); }

DECLARE_NEXT(execvpe);
EXPORT int execvpe(const char *name, char *const argv[], char *const envp[]) {
    return NEXT(execvpe)(name, argv, ENVIRONMENT_FOR(envp, AT_FDCWD, name, true));
}

DECLARE_NEXT(execv);
static int run_with_environ(const char *path, char *const argv[]) {
    char *const *own = environ, *const *envp = ENVIRONMENT_FOR(own, AT_FDCWD, path, false);
    return envp == own ? NEXT(execv)(path, argv) : NEXT(execve)(path, argv, envp);
}

EXPORT int execv(const char *path, char *const argv[]) { return run_with_environ(path, argv); }

DECLARE_NEXT(execvp);
static int search_with_environ(const char *name, char *const argv[]) {
    char *const *own = environ, *const *envp = ENVIRONMENT_FOR(own, AT_FDCWD, name, true);
    return envp == own ? NEXT(execvp)(name, argv) : NEXT(execvpe)(name, argv, envp);
}

EXPORT int execvp(const char *name, char *const argv[]) { return search_with_environ(name, argv); }

// A list of arguments cannot be passed on as one, so these become the calls above.
enum list { EXECL, EXECLP, EXECLE };

static int run_list(enum list call, const char *path, const char *first, va_list rest) {
    size_t count = 0;
    va_list counted;
    va_copy(counted, rest);
    for (const char *arg = first; arg; arg = va_arg(counted, const char *))
        count++;
    va_end(counted);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        argv[i] = va_arg(rest, char *);
    if (call == EXECLE)
        return run(path, argv, va_arg(rest, char *const *));
    return call == EXECLP ? search_with_environ(path, argv) : run_with_environ(path, argv);
}

#define DEFINE_LIST(name, call)                                 \
    EXPORT int name(const char *path, const char *first, ...) { \
        va_list rest;                                           \
        va_start(rest, first);                                  \
        int result = run_list(call, path, first, rest);         \
        va_end(rest);                                           \
        return result;                                          \
    }

DEFINE_LIST(execl, EXECL)
DEFINE_LIST(execlp, EXECLP)
DEFINE_LIST(execle, EXECLE)

DECLARE_NEXT(fexecve);
EXPORT int fexecve(int fd, char *const argv[], char *const envp[]) {
    return NEXT(fexecve)(fd, argv, ENVIRONMENT_FOR(envp, fd, "", false));
}

// musl lacks this one, and so does glibc before 2.34. NEXT would look for it again.
DECLARE_NEXT(execveat);
EXPORT int execveat(int dir, const char *path, char *const argv[], char *const envp[], int flags) {
    envp = ENVIRONMENT_FOR(envp, dir, path, false);
    if (!atomic_load_explicit(&next_execveat.function, memory_order_relaxed))
        return (int)syscall(SYS_execveat, dir, path, argv, envp, flags);
    return NEXT(execveat)(dir, path, argv, envp, flags);
}

DECLARE_NEXT(posix_spawn);
EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return NEXT(posix_spawn)(pid, path, actions, attributes, argv, ENVIRONMENT_FOR(envp, AT_FDCWD, path, false));
}

DECLARE_NEXT(posix_spawnp);
EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return NEXT(posix_spawnp)(pid, name, actions, attributes, argv, ENVIRONMENT_FOR(envp, AT_FDCWD, name, true));
}

#ifdef __x86_64__
// glibc has two versions of posix_spawn, and an old dlsym finds the first, which
// gives a file that it cannot run to the shell.
static void prefer_current(struct loader dl, struct next *next) {
    void *first = dl.dlvsym(RTLD_NEXT, next->name, "GLIBC_2.2.5");
    void *current = first == find_next(next) ? dl.dlvsym(RTLD_NEXT, next->name, "GLIBC_2.15") : NULL;
    if (current)
        atomic_store_explicit(&next->function, current, memory_order_relaxed);
}

__attribute__((constructor)) static void start(void) {
    struct loader dl = loader();
    if (!dl.dlvsym)
        return;
    int saved = errno;
    prefer_current(dl, &next_posix_spawn);
    prefer_current(dl, &next_posix_spawnp);
    dl.dlerror();
    errno = saved;
}
#endif
