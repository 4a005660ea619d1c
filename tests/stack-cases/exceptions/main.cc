#include "burn.h"

struct Guard {
    ~Guard() {
        KEEP(this);
    }
};

FN static void thrower() {
    throw 1;
}

FN static void middle() {
    Guard guard;
    thrower();
}

FN static void catcher() {
    for (int i = 0; i < 1000; i++) {
        try {
            middle();
        } catch (int) {
        }
    }
}

int main() {
    for (long end = cpu_us() + 600000; cpu_us() < end;)
        catcher();
    return 0;
}
