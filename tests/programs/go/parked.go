// Command parked has goroutines that wait at known places, and others that keep moving between two.
package main

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

//go:noinline
func receive(from chan int) {
	<-from // receive line
}

func inlined(lock *sync.Mutex) {
	lock.Lock() // lock line
}

//go:noinline
func contend(lock *sync.Mutex) {
	inlined(lock)
}

// Each of the two descents has functions of its own, so a stack that mixes two moments gives itself away.
//
//go:noinline
func redDescent(depth int, to chan int) {
	if depth > 0 {
		redDescent(depth-1, to)
		return
	}
	to <- 1
}

//go:noinline
func blueDescent(depth int, from chan int) {
	if depth > 0 {
		blueDescent(depth-1, from)
		return
	}
	<-from
}

//go:noinline
func alternate(to, from chan int) {
	for round := 0; ; round++ {
		redDescent(round*37%300, to)
		blueDescent(round*53%300, from)
	}
}

func main() {
	var lock sync.Mutex
	lock.Lock()
	never, sent, answered := make(chan int), make(chan int), make(chan int)
	for i := 0; i < 3; i++ {
		go receive(never)
	}
	go contend(&lock)
	go time.Sleep(time.Hour)
	for i := 0; i < 50; i++ {
		go alternate(sent, answered)
	}
	fmt.Println("ready")
	for round := 0; ; round++ {
		answered <- <-sent
		if round%2000 == 0 {
			// This shrinks the stacks, and so moves them.
			runtime.GC()
		}
	}
}
