// A native add-on. It exports one function, which spins and then calls its argument.
#include "burn.h"

// Node-API's types are all pointers, and its functions come from the process.
int napi_create_function(void *env, const char *name, size_t len, void *(*call)(void *, void *), void *data,
                         void **result);
int napi_get_cb_info(void *env, void *info, size_t *count, void **arguments, void **self, void **data);
int napi_call_function(void *env, void *self, void *function, size_t count, void **arguments, void **result);

FN static void native_spin(void) { BURN(1); }

FN static void *native_call(void *env, void *info) {
    size_t count = 1;
    void *function, *self, *result = NULL;
    napi_get_cb_info(env, info, &count, &function, &self, NULL);
    native_spin();
    for (int turn = 0; turn < 3; turn++) napi_call_function(env, self, function, 0, NULL, &result);
    return result;
}

void *napi_register_module_v1(void *env, void *exports) {
    napi_create_function(env, "call", 4, native_call, NULL, &exports);
    return exports;
}
