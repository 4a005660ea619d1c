// A JIT runtime with one slot: caller_a runs "leaf_a" there for 70% of each cycle, and caller_b
// runs "leaf_b" for the rest. So a leaf under the other one's caller has a wrong name.
//
// usage: jit_reuse CYCLE_MS TOTAL_MS MODE, where MODE says when a line reaches the perf map:
//   before    before its code runs
//   remap     the same, and the slot is mapped anew each time
//   fork      the same, while a child goes on running the leaf_a that it has inherited
//   soon      a millisecond after its code has begun to run
//   after     when its code has run
//   buffered  when stdio's buffer is full, or at the exit
//   exit      at the exit, for the last leaf alone; leaf_b is other machine code than leaf_a
//   exit-remap  the same, but the leaves differ only in their mappings
#include "generated_code.h"

#include <sys/wait.h>

static const char *mode;
static FILE *map;
static Loop *slot;

static int is(const char *name) {
    return strcmp(mode, name) == 0;
}

FN static void run(double ms) {
    for (long end = cpu_us() + ms * 1000; cpu_us() < end;)
        slot(ms < 1 ? 20000 : 400000);
}

// What follows the loop is never run, but tells the two leaves apart.
static void fill_slot(const char *name) {
    memset((char *)slot + sizeof LOOP, name[5], 64);
}

FN static void install_and_run(const char *name, double ms) {
    if (is("remap") || is("exit-remap")) {
        munmap(slot, 4096);
        slot = generate_loop(slot);
    }
    if (is("exit"))
        fill_slot(name);
    if (is("exit") || is("exit-remap")) {
        run(ms);
        KEEP(name);
        return;
    }
    double early = is("after") ? ms : is("soon") ? 1 : 0;
    run(early);
    list_loop(map, slot, name);
    if (!is("buffered"))
        fflush(map);
    run(ms - early);
    KEEP(name);
}

FN static void caller_a(double cycle) {
    install_and_run("leaf_a", cycle * 0.7);
    KEEP(0);
}

FN static void caller_b(double cycle) {
    install_and_run("leaf_b", cycle * 0.3);
    KEEP(0);
}

FN static void caller_a_in_child(double ms) {
    usleep(100000);
    run(ms);
    _exit(0);
}

int main(int argc, char **argv) {
    MUST(argc == 4);
    double cycle = atof(argv[1]), total = atof(argv[2]);
    mode = argv[3];
    MUST(map = fopen(perf_map_path(), "w"));
    slot = generate_loop(NULL);
    for (int turn = 0; cpu_us() < total * 1000; turn++) {
        caller_a(cycle);
        if (is("fork") && turn == 0) {
            // A line that follows within moments would put the name at the fork in doubt.
            if (fork() == 0)
                caller_a_in_child(total / 2);
            usleep(50000);
        }
        caller_b(cycle);
    }
    if (is("exit") || is("exit-remap"))
        list_loop(map, slot, "leaf_b");
    wait(NULL);
    return 0;
}
