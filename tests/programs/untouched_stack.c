// Spins below a buffer whose pages were never touched. The kernel's copy of the stack ends at the first of them.
// flags: -fno-stack-clash-protection
#include "burn.h"
#include <pthread.h>

FN static void leaf(void) {
    for (long end = cpu_us() + 500000; cpu_us() < end;)
        for (int i = 0; i < 10000; i++)
            __asm__ volatile("");
}

FN static void has_buffer(void) {
    char buffer[20 << 10];
    KEEP(buffer);
    leaf();
    KEEP(buffer);
}

FN static void *worker(void *unused) {
    has_buffer();
    KEEP(0);
    return unused;
}

int main(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, worker, NULL) == 0);
    return pthread_join(thread, NULL);
}
