package main

// void c_calls_back(void);
import "C"

import "runtime"

func init() {
	works["callback"] = callback
}

//go:noinline
func callback() {
	C.c_calls_back()
}

// The stack grows here, and the collector shrinks it, so it has moved when C goes on.
//
//export calledBack
func calledBack() {
	runtime.GC()
	for i := 0; i < 200; i++ {
		descend(500)
	}
}
