// Maps and runs the library at each FILE and OFFSET of its arguments.
#include "burn.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

// Only the code is needed, as the library has no data and no relocations.
static void *load(const char *path, long start) {
    Elf64_Ehdr header;
    Elf64_Phdr segment = {0};
    int file = open(path, O_RDONLY);
    MUST(pread(file, &header, sizeof header, start) == sizeof header);
    for (long at = start + header.e_phoff; !(segment.p_flags & PF_X); at += sizeof segment)
        MUST(pread(file, &segment, sizeof segment, at) == sizeof segment);
    long into = segment.p_offset % getpagesize();
    char *code = mmap(0, into + segment.p_filesz, PROT_READ | PROT_EXEC, MAP_PRIVATE, file,
                      start + segment.p_offset - into);
    MUST(code != MAP_FAILED);
    return code + into + (header.e_entry - segment.p_vaddr);
}

FN static void run(void (*entry)(long)) {
    for (long end = cpu_us() + 150000; cpu_us() < end;)
        entry(500000);
}

int main(int argc, char **argv) {
    for (int i = 1; i + 1 < argc; i += 2)
        run(load(argv[i], atol(argv[i + 1])));
    return 0;
}
