// Loads a BPF program named "busy_filter", and has the kernel run it for 150 ms.
#include "burn.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

enum { STEPS = 3000 };

int main(void) {
    static struct bpf_insn code[STEPS];
    for (int i = 0; i < STEPS; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K};
    code[STEPS - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
        .insn_cnt = STEPS,
        .insns = (long)code,
        .license = (long)"Dual MIT/GPL",
        .prog_name = "busy_filter",
    };
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    MUST(program >= 0);
    static char packet[64];
    static union bpf_attr run;
    for (long end = cpu_us() + 150000; cpu_us() < end;) {
        run.test = (typeof(run.test)){.prog_fd = program, .data_in = (long)packet, .data_size_in = sizeof packet, .repeat = 200};
        MUST(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) == 0);
    }
    return 0;
}
