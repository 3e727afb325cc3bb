// Makes and removes a segment, and prints whether it has the shim.
//
// With -DPLUGIN it is a library that does so, and with -DHOST a program that loads
// such a library for itself alone. With -DASAN_DEFAULTS it has options for ASan.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef HOST
int main(int argc, char **argv) {
    if (argc != 2 || dlerror())
        return 2;
    void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!plugin)
        return fprintf(stderr, "%s\n", dlerror()), 1;
    return ((int (*)(void))dlsym(plugin, "probe"))();
}
#else
static int is_shim(struct dl_phdr_info *library, size_t size, void *count) {
    (void)size;
    *(int *)count += strstr(library->dlpi_name, "libshmgc.so") != NULL;
    return 0;
}

int probe(void) {
    char name[32];
    snprintf(name, sizeof name, "/probe.%d", (int)getpid());
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0 || ftruncate(fd, 4096) != 0 || shm_unlink(name) != 0 || close(fd) != 0)
        return perror("segment"), 1;
    sem_t *lock = sem_open(name, O_CREAT | O_EXCL, 0600, 1);
    if (lock == SEM_FAILED || sem_unlink(name) != 0 || sem_close(lock) != 0)
        return perror("semaphore"), 1;
    int shims = 0;
    dl_iterate_phdr(is_shim, &shims);
    puts(shims == 0 ? "bare" : shims == 1 ? "shim" : "several shims");
    return 0;
}

#ifndef PLUGIN
int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "overflow") == 0) {
        volatile size_t size = 4;
        char *volatile small = malloc(size);
        fputs(strcpy(small, argv[1]), stdout);
        free(small);
    }
    return probe();
}
#endif
#endif

#ifdef ASAN_DEFAULTS
const char *__asan_default_options(void) { return "exitcode=7"; }
#endif
