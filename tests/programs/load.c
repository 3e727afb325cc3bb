// load is the benchmarks' client. It does one kind of work in /dev/shm, and
// prints the seconds that one round took. main lists the kinds.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char name[64];
static long size;
static char *mapping;
static int segment;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static long must(long result, const char *what) {
    if (result == -1)
        err(1, "%s %s", what, name);
    return result;
}

static void rename_to(long i) {
    static pid_t pid;
    snprintf(name, sizeof name, "/load-%d-%ld", pid ? pid : (pid = getpid()), i);
}

static void make(void) {
    int fd = (int)must(shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600), "create");
    must(ftruncate(fd, size), "size");
    mapping = (char *)must((long)mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), "map");
    for (long at = 0; at < size; at += 4096)
        mapping[at] = 1;
    close(fd);
}

static void unmap(void) { munmap(mapping, (size_t)size); }

static void destroy(void) {
    unmap();
    must(shm_unlink(name), "unlink");
}

static void relive(long i) {
    (void)i;
    make();
    destroy();
}

static void live(long i) {
    rename_to(i);
    relive(i);
}

static void leak(long i) {
    rename_to(i);
    make();
    unmap();
}

static void rewrite(long i) { memset(mapping, (int)i, (size_t)size); }

static void reopen(long i) {
    (void)i;
    close((int)must(shm_open(name, O_RDWR, 0), "open"));
}

static void visit(long i) {
    if (must(fork(), "fork") == 0) {
        reopen(i);
        _exit(0);
    }
    int status;
    if (wait(&status) < 0 || status != 0)
        errx(1, "a visitor failed");
}

static void link_and_remove(long i) {
    char path[128];
    snprintf(path, sizeof path, "/dev/shm%s-%ld", name, i);
    must(symlink("target", path), "link");
    must(unlink(path), "unlink");
}

static void get_segment(void) { segment = (int)must(shmget(IPC_PRIVATE, (size_t)size, IPC_CREAT | 0600), "shmget"); }
static void remove_segment(void) { shmctl(segment, IPC_RMID, NULL); }

static void get(long i) {
    (void)i;
    get_segment();
    remove_segment();
}

static void attach(long i) {
    (void)i;
    shmdt((void *)must((long)shmat(segment, NULL, 0), "shmat"));
}

static void nothing(void) {}

static void hold(void) {
    for (fflush(stdout);;)
        pause();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*before)(void), (*round)(long), (*after)(void);
    } kinds[] = {
        {"life", nothing, live, nothing},      // create, size, map, touch, close, unmap, unlink
        {"relife", nothing, relive, nothing},  // the same, always under one name
        {"rewrite", make, rewrite, destroy},   // every byte of a mapping
        {"open", make, reopen, destroy},       // and close
        {"visit", make, visit, destroy},       // a new process opens one file
        {"hold", nothing, leak, hold},         // make files, and live on
        {"symlink", nothing, link_and_remove, nothing},
        {"shmget", nothing, get, nothing},     // and remove
        {"shmat", get_segment, attach, remove_segment},
    };
    for (size_t k = 0; argc == 4 && k < sizeof kinds / sizeof *kinds; k++) {
        if (strcmp(argv[1], kinds[k].name) != 0)
            continue;
        // A count of rounds, or a time to go on for, such as 0.2s.
        char *unit;
        double amount = strtod(argv[3], &unit);
        long rounds = 0;
        size = atol(argv[2]);
        rename_to(-1);
        kinds[k].before();
        double start = now();
        do
            kinds[k].round(rounds++);
        while (*unit ? rounds % (size > 65536 ? 1 : 64) || now() - start < amount : rounds < amount);
        printf("%.12f\n", (now() - start) / (double)rounds);
        kinds[k].after();
        return 0;
    }
    errx(2, "usage: load KIND BYTES ROUNDS");
}
