// signals prints the number of each signal that it gets, and exits on SIGUSR2.
// It catches them as they come, so two in quick succession show as two.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void report(int sig) {
    char line[] = {'g', 'o', 't', ' ', (char)('0' + sig / 10), (char)('0' + sig % 10), '\n'};
    if (write(STDOUT_FILENO, line, sizeof line) < 0 || sig == SIGUSR2)
        _exit(0);
}

int main(void) {
    int caught[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGCONT};
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++)
        signal(caught[i], report);
    dprintf(STDOUT_FILENO, "ready %d\n", getpid());
    for (;;)
        pause();
}
