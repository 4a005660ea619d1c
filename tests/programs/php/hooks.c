// An extension that watches calls as profilers and debuggers do: by an observer if OBSERVES is defined, and otherwise by
// replacing zend_execute_ex. It needs no headers, and so fits every PHP 8.

struct handlers {
    void *begin, *end;
};

extern void (*zend_execute_ex)(void *frame);
void execute_ex(void *frame);
void zend_observer_fcall_register(struct handlers (*choose)(void *frame));

#ifdef OBSERVES
static void ignore(void *frame) { (void)frame; }

static struct handlers choose(void *frame) {
    (void)frame;
    return (struct handlers){ignore, ignore};
}

static int start(void) {
    zend_observer_fcall_register(choose);
    return 0;
}
#else
static void pass_on(void *frame) { execute_ex(frame); }

static int start(void) {
    zend_execute_ex = pass_on;
    return 0;
}
#endif

static int accept_version(void) { return 0; }

struct {
    int api;
    const char *build;
} extension_version_info = {0, ""};

// zend_extension: five texts, startup, and later api_no_check and build_id_check.
void *zend_extension_entry[32] = {"hooks", "", "", "", "", start, [16] = accept_version, accept_version};
