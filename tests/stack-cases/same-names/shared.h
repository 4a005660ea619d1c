#include "burn.h"

void leaf(void);

static inline __attribute__((always_inline)) void shared(void) {
    leaf();
}
