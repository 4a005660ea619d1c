// kills_at_step N reap|leave TARGET COMMAND...: starts TARGET and, once that has printed a line,
// COMMAND, with the target's id for the word PID. Just before the command's main thread looks at the
// target for the Nth time, the target is killed, and reaped or left as a zombie.
//
// If the command ends or settles down to wait before that, this prints "no such step". The exit
// status is the command's.
#include "burn.h"

#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

static pid_t command;
static char id[16];

static void peek(void *into, size_t size, unsigned long address) {
    process_vm_readv(command, &(struct iovec){into, size}, 1, &(struct iovec){(void *)address, size}, 1, 0);
}

static int is_a_look(struct __ptrace_syscall_info *call) {
    char path[32] = "";
    if (call->entry.nr == SYS_openat) peek(path, sizeof path - 1, call->entry.args[1]);
#ifdef SYS_open
    if (call->entry.nr == SYS_open) peek(path, sizeof path - 1, call->entry.args[0]);
#endif
    return strstr(path, id) || call->entry.nr == SYS_pidfd_open ||
           (call->entry.nr == SYS_perf_event_open && (int)call->entry.args[1] > 0);
}

static int is_a_long_wait(struct __ptrace_syscall_info *call) {
    struct timespec time = {1, 0};
    if (call->entry.nr != SYS_ppoll) return 0;
    peek(&time, sizeof time, call->entry.args[2]);
    return time.tv_sec > 0 || time.tv_nsec > 10000000;
}

int main(int count, char **arguments) {
    int input[2], output[2], status, left = atoi(arguments[1]);
    MUST(pipe(input) == 0 && pipe(output) == 0);
    pid_t target = fork();
    if (!target) {
        dup2(input[0], 0), dup2(output[1], 1), close(input[1]);
        MUST(execl(arguments[3], arguments[3], NULL) == 0);
    }
    MUST(read(output[0], id, 1) == 1);
    sprintf(id, "%d", target);
    for (int i = 4; i < count; i++)
        if (!strcmp(arguments[i], "PID")) arguments[i] = id;
    if (!(command = fork()))
        MUST(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && execv(arguments[4], arguments + 4) == 0);
    waitpid(command, &status, 0);
    MUST(ptrace(PTRACE_SETOPTIONS, command, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL) == 0);
    for (long signal = 0; left > 0;) {
        struct __ptrace_syscall_info call = {0};
        ptrace(PTRACE_SYSCALL, command, 0, signal);
        if (waitpid(command, &status, 0) < 0 || !WIFSTOPPED(status)) break;
        signal = WSTOPSIG(status) & 0x80 ? 0 : WSTOPSIG(status);
        ptrace(PTRACE_GET_SYSCALL_INFO, command, sizeof call, &call);
        if (call.op != PTRACE_SYSCALL_INFO_ENTRY) continue;
        if (is_a_long_wait(&call)) break;
        left -= is_a_look(&call);
    }
    if (left > 0) puts("no such step");
    kill(target, SIGKILL);
    waitid(P_PID, target, &(siginfo_t){0}, WEXITED | (strcmp(arguments[2], "reap") ? WNOWAIT : 0));
    if (WIFSTOPPED(status)) ptrace(PTRACE_DETACH, command, 0, 0), waitpid(command, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
