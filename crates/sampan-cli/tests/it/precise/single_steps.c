// Preloaded into an x86-64 program, it writes the registers and the stack before each instruction to the file
// `steps`, and the program's mappings to `maps`. It lets $SKIP instructions pass, and ends the program after $STEPS more.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

// What lies below the stack pointer is kept too, since it was a frame a moment ago.
enum { BELOW = 256, TRAP_FLAG = 0x100 };

extern char *__libc_stack_end;
static long skip, steps;
static int out;
static char handler_stack[1 << 17];

static void finish(void) {
    static char text[4096];
    int from = open("/proc/self/maps", O_RDONLY), to = creat("maps", 0600);
    for (ssize_t got; (got = read(from, text, sizeof text)) > 0;)
        if (write(to, text, got) != got) _exit(1);
    _exit(0);
}

static void step(int signal, siginfo_t *info, void *context) {
    // In the order of perf's numbers.
    static const int order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_RIP,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    if (skip-- > 0) return;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    char *start = (char *)registers[REG_RSP] - BELOW;
    int64_t head[18], size = head[17] = __libc_stack_end + 64 - start;
    for (int i = 0; i < 17; i++) head[i] = registers[order[i]];
    if (write(out, head, sizeof head) != sizeof head || write(out, start, size) != size) _exit(1);
    if (--steps == 0) finish();
}

__attribute__((constructor)) static void begin(void) {
    skip = atol(getenv("SKIP"));
    steps = atol(getenv("STEPS"));
    out = creat("steps", 0600);
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushf; orq %0, (%%rsp); popf; lea 128(%%rsp), %%rsp" : : "i"(TRAP_FLAG));
}
