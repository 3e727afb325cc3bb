// load is the benchmarks' client. It does one kind of work in /dev/shm, and
// prints the seconds that one round took. main lists the kinds.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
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

// Each of these goes through all names before the next begins.
static void link_read_remove(long i) {
    char path[128], target[16];
    for (int step = 0; step < 3; step++)
        for (long n = 0; n < size; n++) {
            snprintf(path, sizeof path, "/dev/shm%s-%ld-%ld", name, i, n);
            must(step == 0 ? symlink("target", path) : step == 1 ? readlink(path, target, sizeof target) : unlink(path), "link");
        }
}

// So many processes each try to make all of 1,000 names, and live until all are done.
static void race(long i) {
    int start[2], done[2], end[2];
    char byte;
    must(pipe(start) | pipe(done) | pipe(end), "pipe");
    for (long p = 0; p < size; p++) {
        if (must(fork(), "fork") != 0)
            continue;
        close(start[1]), close(end[1]);
        must(read(start[0], &byte, 1), "start");
        for (int n = 0; n < 1000; n++) {
            snprintf(name, sizeof name, "/race-%ld-%d", i, n);
            int fd = shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600);
            must(fd >= 0 ? close(fd) : errno == EEXIST ? 0 : -1, "race");
        }
        close(done[1]);
        _exit(read(end[0], &byte, 1) != 0);
    }
    close(start[1]), close(done[1]);
    must(read(done[0], &byte, 1), "wait");
    for (int n = 0; n < 1000; n++) {
        snprintf(name, sizeof name, "/race-%ld-%d", i, n);
        must(shm_unlink(name), "unlink");
    }
    close(end[1]);
    for (int status; wait(&status) > 0;)
        if (status != 0)
            errx(1, "a racer failed");
}

static void add_link(long i) {
    char from[128], to[160];
    snprintf(from, sizeof from, "/dev/shm%s", name);
    snprintf(to, sizeof to, "%s-%ld", from, i);
    must(link(from, to), "link");
}

static void leak_one(void) { leak(-1); }

static void leak_mapped(long i) {
    rename_to(i);
    make();
}

static void descend(long i) {
    if (i == 0)
        must(chdir("/dev/shm"), "enter");
    must(mkdir("d", 0755), "mkdir");
    must(chdir("d"), "descend");
    close((int)must(open("f", O_CREAT | O_RDWR, 0600), "create"));
}

// A child makes a set of so many plain files, and exits.
static void make_set(long i) {
    if (must(fork(), "fork") == 0) {
        for (long n = 0; n < size; n++) {
            snprintf(name, sizeof name, "/dev/shm/set-%ld-%ld", i, n);
            int fd = (int)must(open(name, O_CREAT | O_EXCL | O_WRONLY, 0600), "create");
            must(write(fd, "data", 4), "write");
            close(fd);
        }
        _exit(0);
    }
    int status;
    if (wait(&status) < 0 || status != 0)
        errx(1, "the maker of a set failed");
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

// The child has every mapping and has opened no file. The parent prints its pid, and exits.
static void bequeath(void) {
    fflush(stdout);
    pid_t child = (pid_t)must(fork(), "fork");
    if (child == 0)
        hold();
    printf("%d\n", child);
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
        {"symlinks", nothing, link_read_remove, nothing}, // BYTES is their number
        {"race", nothing, race, nothing},      // BYTES is the number of processes
        {"links", leak_one, add_link, hold},   // give one file more names, and live on
        {"deep", nothing, descend, hold},      // a directory in a directory, each with a file
        {"sets", nothing, make_set, hold},     // BYTES is the number of files in each; live on as their heir
        {"inherit", nothing, leak_mapped, bequeath},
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
