// A program with Python in it. It blocks without Python frames, and then in a second interpreter.
#include <Python.h>
#include <unistd.h>

// Using these makes the linker copy them out of a shared libpython.
extern char _PyRuntime[];
void *volatile copied[2];

static PyObject *in_another_interpreter(PyObject *self, PyObject *unused) {
    PyThreadState *outer = PyThreadState_Get();
    Py_NewInterpreter();
    PyRun_SimpleString("import posix\n"
                       "def inner(): posix.write(1, b'ready\\n') and posix.read(0, 1)\n"
                       "inner()");
    PyThreadState_Swap(outer);
    Py_RETURN_NONE;
}

int main(void) {
    static PyMethodDef method = {"enter", in_another_interpreter, METH_NOARGS};
    char byte;
    copied[0] = _PyRuntime;
    copied[1] = &PyCode_Type;
    Py_Initialize();
    if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) != 1) return 1;
    PyObject *globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    PyDict_SetItemString(globals, "enter", PyCFunction_New(&method, NULL));
    PyRun_SimpleString("import posix\n"
                       "def outer(): posix.write(1, b'ready\\n') and posix.read(0, 1) and enter()\n"
                       "outer()");
    _exit(0);
}
