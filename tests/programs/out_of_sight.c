// Uses CPU time where samples may not reach it.
//
// Usage: out_of_sight kernel      a thread "reader" spends 1600 ms in the kernel, and "adder" as much outside it
//        out_of_sight switching   the same, while two more threads hand a byte back and forth
//        out_of_sight exec PATH   works for 300 ms, then runs `PATH child`, which works for 500 ms
//        out_of_sight daemon      leaves a child that runs until its input ends, and prints that child's id
#include "burn.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static int pipes[2][2];
// One CPU. A wake-up from another would preempt "reader" or "adder" at each turn, and their clocks leave out part of
// the time that they then spend in the scheduler.
static cpu_set_t players_cpu;

FN static void *read_zeros(void *unused) {
    static char zeros[1 << 20];
    int file = open("/dev/zero", O_RDONLY);
    prctl(PR_SET_NAME, "reader");
    while (cpu_us() < 1600000) {
        MUST(read(file, zeros, sizeof zeros) > 0);
    }
    return unused;
}

FN static void *add(void *unused) {
    prctl(PR_SET_NAME, "adder");
    BURN(1600);
    return unused;
}

FN static void *play(void *side) {
    char byte;
    prctl(PR_SET_NAME, "player");
    MUST(!sched_setaffinity(0, sizeof players_cpu, &players_cpu));
    for (;;) {
        MUST(read(pipes[side != NULL][0], &byte, 1) == 1);
        MUST(write(pipes[side == NULL][1], &byte, 1) == 1);
    }
}

static void *await_end_of_input(void *unused) {
    char byte;
    exit(read(0, &byte, 1) < 0);
}

FN static void before_exec(void) { BURN(300); }
FN static void after_exec(void) { BURN(500); }

int main(int count, char **words) {
    MUST(count > 1);
    pthread_t first, second;
    if (!strcmp(words[1], "switching")) {
        CPU_SET(sched_getcpu(), &players_cpu);
        MUST(!pipe(pipes[0]) && !pipe(pipes[1]) && write(pipes[0][1], "", 1) == 1);
        MUST(!pthread_create(&first, NULL, play, NULL) && !pthread_create(&first, NULL, play, pipes));
    }
    if (!strcmp(words[1], "switching") || !strcmp(words[1], "kernel")) {
        MUST(!pthread_create(&first, NULL, read_zeros, NULL) && !pthread_create(&second, NULL, add, NULL));
        MUST(!pthread_join(first, NULL) && !pthread_join(second, NULL));
    } else if (!strcmp(words[1], "exec")) {
        before_exec();
        MUST(fork() || !execl(words[2], words[2], "child", NULL));
        wait(NULL);
    } else if (!strcmp(words[1], "child")) {
        after_exec();
        // Its clock can be read only while it lives.
        usleep(200000);
    } else {
        pid_t child = fork();
        if (child == 0) {
            close(1);
            close(2);
            // Only a later thread lives on.
            MUST(!pthread_create(&first, NULL, await_end_of_input, NULL));
            pthread_exit(NULL);
        }
        printf("%d\n", child);
    }
    return 0;
}
