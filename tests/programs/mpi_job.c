// mpi_job is a small MPI program for tests and benchmarks.
//
//   mpi_job SECONDS   check that the ranks share memory, say "ready", and wait
//   mpi_job peek      likewise, and also read each other's private memory
//   mpi_job latency   print the seconds that an 8-byte message takes, one way
//   mpi_job bandwidth likewise for 1 MiB
//   mpi_job window    print the seconds that rewriting a 256 MiB window takes
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static int rank, size;

// card is what a rank puts in the shared window.
struct card {
    pid_t pid;
    int rank, *private;
};

static int read_private(const struct card *from) {
    int value = -1;
    struct iovec here = {&value, sizeof value}, there = {from->private, sizeof value};
    if (process_vm_readv(from->pid, &here, 1, &there, 1, 0) < 0)
        perror("process_vm_readv");
    return value;
}

static int share(int peek, unsigned seconds) {
    struct card *cards;
    MPI_Win window;
    MPI_Aint length;
    int stride, wrong = 0;
    MPI_Win_allocate_shared(sizeof *cards, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cards, &window);
    MPI_Win_shared_query(window, 0, &length, &stride, &cards);
    cards[rank] = (struct card){getpid(), rank, &rank};
    MPI_Win_fence(0, window);
    for (int other = 0; other < size; other++)
        wrong += cards[other].rank != other || (peek && read_private(&cards[other]) != other);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%s %d ranks, the last is pid %d\n", wrong ? "wrong data among" : "ready with", size, cards[size - 1].pid);
        fflush(stdout);
    }
    sleep(seconds);
    MPI_Win_free(&window);
    return wrong != 0;
}

static void bounce(int bytes, int rounds) {
    char *message = calloc(1, (size_t)bytes);
    double start = 0;
    for (int i = -rounds / 10; i < rounds; i++) {
        if (i == 0)
            start = MPI_Wtime();
        for (int sender = 0; sender < 2; sender++) {
            if (rank == sender)
                MPI_Send(message, bytes, MPI_CHAR, !rank, 0, MPI_COMM_WORLD);
            else
                MPI_Recv(message, bytes, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    if (rank == 0)
        printf("%.12f\n", (MPI_Wtime() - start) / rounds / 2);
    free(message);
}

static void rewrite(int rounds) {
    char *part;
    MPI_Win window;
    MPI_Aint bytes = (256 << 20) / size;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);
    double start = 0;
    for (int i = -1; i < rounds; i++) {
        if (i == 0)
            start = MPI_Wtime();
        memset(part, i, (size_t)bytes);
        MPI_Win_fence(0, window);
    }
    if (rank == 0)
        printf("%.12f\n", (MPI_Wtime() - start) / rounds);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = argc > 1 ? argv[1] : "0";
    int failed = 0;
    if (strcmp(mode, "latency") == 0)
        bounce(8, 300000);
    else if (strcmp(mode, "bandwidth") == 0)
        bounce(1 << 20, 1000);
    else if (strcmp(mode, "window") == 0)
        rewrite(10);
    else
        failed = share(strcmp(mode, "peek") == 0, (unsigned)atoi(mode));
    MPI_Finalize();
    return failed;
}
