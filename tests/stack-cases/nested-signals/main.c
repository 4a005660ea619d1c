#include "burn.h"
#include <signal.h>
#include <sys/time.h>

static volatile sig_atomic_t inner_done, outer_done;
static char other_stack[1 << 16];

static void arm(int timer) {
    struct itimerval once = {.it_value.tv_usec = 5000};
    MUST(setitimer(timer, &once, 0) == 0);
}

FN static void inner_handler(int signal) {
    BURN(200);
    inner_done = 1;
}

FN static void outer_handler(int signal) {
    arm(ITIMER_PROF);
    while (!inner_done) {
    }
    outer_done = 1;
}

FN static void interrupted(void) {
    while (!outer_done) {
    }
}

FN static void aside_handler(int signal) {
    BURN(200);
}

int main(void) {
    signal(SIGVTALRM, outer_handler);
    signal(SIGPROF, inner_handler);
    arm(ITIMER_VIRTUAL);
    interrupted();

    stack_t stack = {.ss_sp = other_stack, .ss_size = sizeof other_stack};
    struct sigaction aside = {.sa_handler = aside_handler, .sa_flags = SA_ONSTACK};
    MUST(sigaltstack(&stack, 0) == 0 && sigaction(SIGUSR1, &aside, 0) == 0);
    return raise(SIGUSR1);
}
