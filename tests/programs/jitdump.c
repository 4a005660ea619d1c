// A JIT runtime with a jitdump and one slot: caller_a runs "leaf_a" there for half of each cycle, and
// caller_b runs "leaf_b" for the rest. The loop of leaf_a is line 12 of a.src, and leaf_b's is line 22
// of b.src. Both callers also run "steady", which keeps its address.
//
// usage: jitdump CYCLE_MS TOTAL_MS MODE, where MODE is one of:
//   prompt    each record is written before its code runs
//   moved     the same, but each leaf is loaded elsewhere and then moved to the slot
//   fork      the same, while a child goes on running the leaf_a that it has inherited
//   counter   the records say that their times are the CPU's counter
//   buffered  records are written when stdio's buffer is full, or at the exit
//   killed    the same, and the buffer is lost
//   late      the records of each cycle are written whole, after it
//   cfi       on x86-64, the leaves have CFI, and a frame that nothing else can step through
#include "generated_code.h"

#include <stdint.h>
#include <sys/wait.h>

// push rbp; xor ebp, ebp; sub rsp, 32; 1: dec rdi; jnz 1b; add rsp, 32; pop rbp; pop rax; jmp rax
static const unsigned char FRAMELESS[] = {0x55, 0x31, 0xed, 0x48, 0x83, 0xec, 0x20, 0x48, 0xff, 0xcf,
                                          0x75, 0xfb, 0x48, 0x83, 0xc4, 0x20, 0x5d, 0x58, 0xff, 0xe0};
// Its .eh_frame, as if that lay 24 bytes after its start: a CIE, and an FDE up to the last pop.
static const unsigned char EH_FRAME[] = {
    20, 0, 0, 0, 0,  0, 0, 0, 1,    'z',  'R',  0,    1,  0x78, 16, 1, 0x1b, 0x0c, 7,  8,    0x90, 1, 0, 0,
    28, 0, 0, 0, 28, 0, 0, 0, 0xc8, 0xff, 0xff, 0xff, 18, 0,    0,  0, 0,    0x41, 14, 16,   0x86, 2,
    0x46, 14, 48, 0x49, 14, 16, 0x41, 14, 8, 0xc6};

static const char *mode;
static FILE *dump;
static Loop *slot, *elsewhere, *steady;

static int is(const char *name) {
    return strcmp(mode, name) == 0;
}

static void put(const void *bytes, size_t size) {
    MUST(fwrite(bytes, size, 1, dump) == 1);
}

static void begin_record(uint32_t kind, const uint64_t *words, size_t count, size_t more) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t size = 16 + 8 * count + more;
    put((uint64_t[]){size << 32 | kind, now.tv_sec * 1000000000UL + now.tv_nsec}, 16);
    put(words, 8 * count);
}

static void load(Loop *code, const char *name, const char *file, uint64_t line) {
    uint64_t address = (uint64_t)code, size = is("cfi") ? sizeof FRAMELESS : sizeof LOOP;
    begin_record(2, (uint64_t[]){address, 2}, 2, 2 * (16 + strlen(file) + 1));
    for (int entry = 0; entry < 2; entry++) {
        put((uint64_t[]){address + 4 * entry, line - 1 + entry}, 16);
        put(file, strlen(file) + 1);
    }
    if (is("cfi")) {
        begin_record(4, (uint64_t[]){sizeof EH_FRAME, 0, sizeof EH_FRAME}, 3, sizeof EH_FRAME);
        put(EH_FRAME, sizeof EH_FRAME);
    }
    begin_record(0, (uint64_t[]){getpid(), address, address, size, 0}, 5, strlen(name) + 1 + size);
    put(name, strlen(name) + 1);
    put(code, size);
}

FN static void run(Loop *code, double ms) {
    for (long end = cpu_us() + ms * 1000; cpu_us() < end;)
        code(ms < 1 ? 20000 : 400000);
}

FN static void install_and_run(const char *name, const char *file, int line, double ms) {
    load(is("moved") ? elsewhere : slot, name, file, line);
    if (is("moved")) {
        uint64_t from = (uint64_t)elsewhere, to = (uint64_t)slot;
        begin_record(1, (uint64_t[]){getpid(), to, from, to, sizeof LOOP, 0}, 6, 0);
    }
    if (!is("buffered") && !is("killed") && !is("late"))
        fflush(dump);
    run(slot, ms * 0.75);
    run(steady, ms * 0.25);
    KEEP(name);
}

FN static void caller_a(double cycle) {
    install_and_run("leaf_a", "a.src", 12, cycle / 2);
    KEEP(0);
}

FN static void caller_b(double cycle) {
    install_and_run("leaf_b", "b.src", 22, cycle / 2);
    KEEP(0);
}

FN static void caller_a_in_child(double ms) {
    run(slot, ms);
    _exit(0);
}

int main(int argc, char **argv) {
    MUST(argc == 4);
    double cycle = atof(argv[1]), total = atof(argv[2]);
    mode = argv[3];
    char path[32];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    MUST(dump = fopen(path, "w+"));
    static char buffer[512];
    setvbuf(dump, buffer, _IOFBF, sizeof buffer);
    put((uint32_t[]){0x4a695444, 1, 40, 0, 0, getpid(), 0, 0, is("counter"), 0}, 40);
    MUST(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED);
    slot = generate_loop(NULL), elsewhere = generate_loop(NULL), steady = generate_loop(NULL);
    if (is("cfi")) {
        memcpy(slot, FRAMELESS, sizeof FRAMELESS);
        memcpy(steady, FRAMELESS, sizeof FRAMELESS);
    }
    load(steady, "steady", "steady.src", 32);
    fflush(dump);
    puts("ready");
    fflush(stdout);
    for (int turn = 0; cpu_us() < total * 1000; turn++) {
        caller_a(cycle);
        if (is("fork") && turn == 0 && fork() == 0)
            caller_a_in_child(total / 2);
        if (is("late") && turn == 0)
            fflush(dump);
        caller_b(cycle);
        if (is("late"))
            fflush(dump);
    }
    wait(NULL);
    if (is("killed"))
        _exit(0);
    return 0;
}
