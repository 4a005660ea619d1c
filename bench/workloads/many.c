// many threads|processes|mappings COUNT: makes that many, which all last to the end, and works a
// little for each.
#include "burn.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

static int worked[2];

static FN void work(void) {
    for (long end = cpu_us() + 200; cpu_us() < end;)
        for (volatile int i = 0; i < 5000; i++) {}
    MUST(write(worked[1], "", 1) == 1);
}

static void *work_and_stay(void *unused) {
    work();
    pause();
    return unused;
}

int main(int argc, char **argv) {
    MUST(argc == 3);
    int over[2], self = open("/proc/self/exe", O_RDONLY);
    MUST(pipe(worked) == 0 && pipe(over) == 0);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    char byte;
    for (int left = atoi(argv[2]); left > 0; left--) {
        if (strcmp(argv[1], "threads") == 0) {
            pthread_t thread;
            MUST(pthread_create(&thread, &small, work_and_stay, 0) == 0);
        } else if (strcmp(argv[1], "mappings") == 0) {
            MUST(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0) != MAP_FAILED);
            work();
        } else {
            pid_t child = fork();
            MUST(child >= 0);
            if (child == 0) {
                close(over[1]);
                work();
                return read(over[0], &byte, 1);
            }
        }
        MUST(read(worked[0], &byte, 1) == 1);
    }
    close(over[1]);
    while (wait(0) > 0) {}
}
