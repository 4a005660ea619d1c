// The same program as waiters.c, with every frame addressed by its frame pointer.
// flags: -O0
#include "waiters.c"
