// starter DIR NAME [ARG]: start DIR/NAME by each call that libc has for it, one after
// the other. DIR must be in PATH. A call that fails prints its name and its error.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_execveat
#define SYS_execveat 322 // for old headers, on x86-64
#endif

static const char *const calls[] = {"execve", "execv", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve", "execveat", "posix_spawn", "posix_spawnp"};

static char path[4096], *name, *args[3];
static int dir, file;
// Not every libc has it, but the shim does.
static int (*exec_at)(int, const char *, char **, char **, int);

// execute leaves its errno in error, which a parent sees after vfork.
static void execute(size_t call, volatile int *error) {
    switch (call) {
    case 0: execve(path, args, environ); break;
    case 1: execv(path, args); break;
    case 2: execvp(name, args); break;
    case 3: execvpe(name, args, environ); break;
    case 4: execl(path, name, args[1], NULL); break;
    case 5: execlp(name, name, args[1], NULL); break;
    case 6: args[1] ? execle(path, name, args[1], NULL, environ) : execle(path, name, NULL, environ); break;
    case 7: fexecve(file, args, environ); break;
    case 8: exec_at ? exec_at(dir, name, args, environ, 0) : syscall(SYS_execveat, dir, name, args, environ, 0); break;
    }
    *error = errno;
    _exit(0);
}

static void start(size_t call) {
    volatile int error = 0;
    pid_t pid;
    if (call == 9)
        error = posix_spawn(&pid, path, NULL, NULL, args, environ);
    else if (call == 10)
        error = posix_spawnp(&pid, name, NULL, NULL, args, environ);
    else if (vfork() == 0)
        execute(call, &error);
    wait(NULL);
    if (error)
        dprintf(1, "%s: errno %d\n", calls[call], error);
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    args[0] = name = argv[2];
    args[1] = argv[3];
    snprintf(path, sizeof path, "%s/%s", argv[1], name);
    dir = open(argv[1], O_PATH);
    file = open(path, O_PATH);
    exec_at = dlsym(RTLD_DEFAULT, "execveat");
    char *before = strdup(getenv("LD_PRELOAD") ?: "");
    for (size_t call = 0; call < sizeof calls / sizeof *calls; call++)
        start(call);
    if (strcmp(before, getenv("LD_PRELOAD") ?: "") != 0)
        puts("the starter's own LD_PRELOAD has changed");
    free(before);
    return 0;
}
