#include "burn.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

FN static void run(int descriptor) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    void *library = dlopen(path, RTLD_NOW);
    MUST(library);
    ((void (*)(void))dlsym(library, "lib_entry"))();
}

int main(void) {
    int memory = memfd_create("plugin", 0);
    MUST(sendfile(memory, open("memfd.so", O_RDONLY), NULL, 1 << 30) > 0);
    run(memory);
    int deleted = open("temp.so", O_RDONLY);
    MUST(unlink("temp.so") == 0);
    run(deleted);
    return 0;
}
