// Reads a number, and makes that many rounds of calls for probes and tracepoints to count.
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) int returns(int round) {
    close(1000 + round);
    return getppid() + round;
}

int main(void) {
    setlinebuf(stdout);
    puts("ready");
    for (int rounds; scanf("%d", &rounds) == 1; puts("done"))
        for (int round = 0; round < rounds; round++)
            returns(round);
}
