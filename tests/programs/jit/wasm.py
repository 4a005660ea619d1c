"""Runs WebAssembly in wasmtime.

The arguments are the profiler, the stack (`fiber` or `thread`), and the seconds of CPU time.
"""

import ctypes
import sys
import time

import wasmtime
from wasmtime import _ffi as ffi

MODULE = """
(module
  (import "" "host" (func $host))
  (func $leaf (param $count i32) (result i32) (local $sum i32)
    (loop $again
      (local.set $sum (i32.add (i32.mul (local.get $sum) (i32.const 31)) (local.get $count)))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (local.get $sum))
  (func $middle (param $count i32) (result i32) (local $sum i32)
    (loop $again
      (local.set $sum (i32.add (local.get $sum) (call $leaf (i32.const 20))))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (local.get $sum))
  (func $outer (export "outer") (result i32)
    (call $host)
    (call $middle (i32.const 500000))))
"""


def call_on_fiber(function: wasmtime.Func, store: wasmtime.Store) -> None:
    """Calls as the command `wasmtime run` does. Only the C interface offers that."""
    result, trap = ffi.wasmtime_val_t(), ctypes.POINTER(ffi.wasm_trap_t)()
    error = ctypes.POINTER(ffi.wasmtime_error_t)()
    future = ffi.wasmtime_func_call_async(
        store._context(), function._func, None, 0, result, 1, trap, error
    )
    assert ffi.wasmtime_call_future_poll(future) and not trap and not error
    ffi.wasmtime_call_future_delete(future)


def main() -> None:
    config = wasmtime.Config()
    config.profiler = sys.argv[1]
    store = wasmtime.Store(wasmtime.Engine(config))
    host = wasmtime.Func(store, wasmtime.FuncType([], []), lambda: None)
    instance = wasmtime.Instance(store, wasmtime.Module(store.engine, MODULE), [host])
    outer = instance.exports(store)["outer"]
    print("ready", flush=True)
    end = time.process_time() + float(sys.argv[3])
    while time.process_time() < end:
        if sys.argv[2] == "fiber":
            call_on_fiber(outer, store)
        else:
            outer(store)


main()
