// Runs the process with the given id for one instruction for each line of input, and answers when it has stopped.
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    pid_t pid = count == 2 ? atoi(arguments[1]) : 0;
    if (ptrace(PTRACE_SEIZE, pid, 0, 0) || ptrace(PTRACE_INTERRUPT, pid, 0, 0)) return 1;
    char byte;
    while (waitpid(pid, NULL, 0) == pid && write(1, "\n", 1) == 1 && read(0, &byte, 1) == 1)
        if (ptrace(PTRACE_SINGLESTEP, pid, 0, 0)) return 1;
    return 0;
}
