// A 32-bit program that prints its LD_PRELOAD. It needs no headers and no start
// files, so that libc6-i386 is enough to build it.
char *getenv(const char *name);
int printf(const char *format, ...);
void exit(int status);

__attribute__((force_align_arg_pointer)) void _start(void) {
    const char *preload = getenv("LD_PRELOAD");
    printf("32-bit [%s]\n", preload ? preload : "");
    exit(0);
}
