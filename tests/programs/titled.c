// titled writes over its arguments and environment, as Redis and nginx do to set
// their title. Then it greets as an actor does, and waits to be killed.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char *last = argv[argc - 1];
    for (char **variable = environ; *variable != NULL; variable++)
        last = *variable;
    memset(argv[0], ' ', (size_t)(last + strlen(last) - argv[0]));
    memcpy(argv[0], "server", strlen("server"));
    printf("%d\n", getpid());
    fflush(stdout);
    pause();
}
