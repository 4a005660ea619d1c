// Makes a known sequence of system calls, of kinds that the C library's start-up does not make.
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#include "burn.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void *quick_calls(void *unused) {
    for (int i = 0; i < 1000; i++) syscall(SYS_getppid);
    for (int i = 0; i < 100; i++) syscall(SYS_chdir, i % 4 ? "/" : "/no such folder");
    return unused;
}

FN static void naps(void) {
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 60000000}, NULL);
}

// Slow without ever sleeping.
FN static void gathers_entropy(void) {
    enum { SIZE = 30 << 20 };
    MUST(syscall(SYS_getrandom, malloc(SIZE), SIZE, 0) > 0);
}

int main(void) {
    pthread_t thread;
    if (fork() == 0) {
        quick_calls(NULL);
        _exit(0);
    }
    MUST(pthread_create(&thread, NULL, quick_calls, NULL) == 0);
    quick_calls(NULL);
    pthread_join(thread, NULL);
    wait(NULL);
    naps();
    naps();
    gathers_entropy();
    return 5;
}
