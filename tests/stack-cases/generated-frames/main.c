#include "burn.h"
#include <string.h>
#include <sys/mman.h>

typedef void (*Generated)(void (*callee)(void));

// As `python -X perf` makes them: sub rsp, 8; call rdi; add rsp, 8; ret
static const unsigned char TRAMPOLINE[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd7, 0x48, 0x83, 0xc4, 8, 0xc3};

// Its instructions do not show the size of its frame:
// push rbx; mov rbx, rsp; call rdi; mov rsp, rbx; pop rbx; ret
static const unsigned char OPAQUE[] = {0x53, 0x48, 0x89, 0xe3, 0xff, 0xd7, 0x48, 0x89, 0xdc, 0x5b, 0xc3};

static Generated generate(const unsigned char *code, size_t size) {
    void *page = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(page != MAP_FAILED);
    return (Generated)memcpy(page, code, size);
}

FN static void plain_leaf(void) {
    BURN(250);
}

FN static void direct_leaf(void) {
    BURN(150);
}

FN static void pointed_leaf(void) {
    BURN(150);
}

FN static void enter(Generated code, void (*leaf)(void)) {
    code(leaf);
}

int main(void) {
    void (*volatile enter_by_pointer)(Generated, void (*)(void)) = enter;
    Generated opaque = generate(OPAQUE, sizeof OPAQUE);
    enter(generate(TRAMPOLINE, sizeof TRAMPOLINE), plain_leaf);
    enter(opaque, direct_leaf);
    enter_by_pointer(opaque, pointed_leaf);
    return 0;
}
