// A program to optimise: of every ten calls that `dispatch` makes, nine go to `often` and one to `seldom`.
//
// lopsided ROUNDS        prints a checksum of that many calls
// lopsided ROUNDS wait   prints "ready" and waits for a line first
// lopsided ROUNDS step   single-steps them in a child. It prints the child's id and the address of `dispatch`,
//                        then each instruction's address, then "done", and keeps the child until its input ends
#include "burn.h"

#include <elf.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#define MIX(x) ((x) = ((x) ^ (x) >> 29) * 0x9e3779b97f4a7c15)

FN unsigned long often(unsigned long x) {
    MIX(x);
    MIX(x);
    return MIX(x) + 1;
}

FN unsigned long seldom(unsigned long x) {
    return x * 3 + 7;
}

FN unsigned long dispatch(long rounds) {
    unsigned long x = 1;
    for (long round = 0; round < rounds; round++) {
        if (round % 10 != 0) {
            x = often(x);
        } else {
            x = seldom(x);
        }
    }
    return x;
}

static unsigned long program_counter(pid_t child) {
    struct user_regs_struct registers;
    struct iovec vector = {&registers, sizeof registers};
    MUST(ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &vector) == 0);
#ifdef __x86_64__
    return registers.rip;
#else
    return registers.pc;
#endif
}

static void step(long rounds) {
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
        MUST(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        raise(SIGSTOP);
        KEEP(dispatch(rounds));
        raise(SIGSTOP);
        _exit(0);
    }
    int status;
    MUST(waitpid(child, &status, 0) == child);
    printf("%d\n%lx\n", child, (unsigned long)dispatch);
    do {
        printf("%lx\n", program_counter(child));
        MUST(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0);
        MUST(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    } while (WSTOPSIG(status) == SIGTRAP);
    puts("done");
    fflush(stdout);
    getchar();
    kill(child, SIGKILL);
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 1000;
    const char *mode = argc > 2 ? argv[2] : "";
    if (strcmp(mode, "step") == 0) {
        step(rounds);
        return 0;
    }
    if (strcmp(mode, "wait") == 0) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    printf("%lx\n", dispatch(rounds));
    return 0;
}
