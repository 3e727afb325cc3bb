// Preloaded, this removes each name just before the program does so itself.
#include <fcntl.h>
#include <unistd.h>

int shm_unlink(const char *name) {
    int shm = open("/dev/shm", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    name += *name == '/';
    unlinkat(shm, name, 0);
    int result = unlinkat(shm, name, 0);
    close(shm); // leaves errno alone
    return result;
}
