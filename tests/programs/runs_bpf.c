// Loads a BPF program named "busy_filter", and has the kernel run it for 150 ms. With an argument,
// it goes on to run "other_filter" and "busy_filter" in turn, each once the last has been freed.
#include "burn.h"

#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>

enum { STEPS = 3000 };

FN static void load_and_run(const char *name) {
    static struct bpf_insn code[STEPS];
    for (int i = 0; i < STEPS; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K};
    code[STEPS - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
        .insn_cnt = STEPS,
        .insns = (long)code,
        .license = (long)"Dual MIT/GPL",
    };
    strcpy(load.prog_name, name);
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    MUST(program >= 0);
    static char packet[64];
    static union bpf_attr run;
    for (long end = cpu_us() + 150000; cpu_us() < end;) {
        run.test = (typeof(run.test)){.prog_fd = program,
                                      .data_in = (long)packet,
                                      .data_size_in = sizeof packet,
                                      .repeat = 200};
        MUST(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) == 0);
    }
    close(program);
}

FN static void run_busy(void) {
    load_and_run("busy_filter");
    KEEP(0);
}

FN static void run_other(void) {
    // The kernel frees a program after a grace period of RCU.
    usleep(100000);
    load_and_run("other_filter");
    usleep(100000);
    KEEP(0);
}

int main(int argc, char **argv) {
    run_busy();
    if (argc > 1) {
        run_other();
        run_busy();
    }
    return 0;
}
