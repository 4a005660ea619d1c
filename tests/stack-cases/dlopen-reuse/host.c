#include "burn.h"

#include <dlfcn.h>

FN static void *visit(const char *name) {
    void *h = dlopen(name, RTLD_NOW), *f;
    MUST(h && (f = dlsym(h, "lib_entry")));
    ((void (*)(void))f)();
    dlclose(h);
    return f;
}

FN static void *use_red(void) {
    return visit("libred.so");
}

FN static void *use_tan(void) {
    return visit("libtan.so");
}

int main(void) {
    int reused = 0;
    for (int i = 0; i < 5; i++) {
        void *a = use_red();
        reused += a == use_tan();
    }
    if (!reused)
        fputs("warning: the address was not reused\n", stderr);
    return 0;
}
