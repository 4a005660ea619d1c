// Command switches spends its time away from its goroutines' stacks.
//
// Usage: switches MILLISECONDS WORK...
//
// Each work runs in two goroutines, `left` and `right`, until the process has used that much more CPU time. Their frames
// have the same sizes. Each keeps a thread with its name, so a stack that is another goroutine's gives itself away.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

var works = map[string]func(){"allocate": allocate, "clock": clock, "crowd": crowd, "grow": grow, "interrupt": interrupt}

type node struct {
	next    *node
	payload []*node
}

//go:noinline
func allocate() {
	var list *node
	for i := 0; i < 2500; i++ {
		list = &node{list, make([]*node, 1+i%64)}
	}
	runtime.KeepAlive(list)
}

// Many goroutines run this. Their stacks grow, and the collector shrinks them, so they keep changing hands.
//
//go:noinline
func crowd() {
	descend(450)
	allocate()
}

//go:noinline
func clock() {
	for i := 0; i < 20_000; i++ {
		time.Now()
	}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

// A new goroutine's stack is small, so the runtime copies it several times.
//
//go:noinline
func grow() {
	done := make(chan int)
	go func() {
		for i := 0; i < 100; i++ {
			go func() { done <- descend(1000) }()
		}
	}()
	for i := 0; i < 100; i++ {
		<-done
	}
}

// The runtime handles SIGURG, and drops it.
//
//go:noinline
func interrupt() {
	process, thread := uintptr(syscall.Getpid()), uintptr(syscall.Gettid())
	for i := 0; i < 500; i++ {
		syscall.RawSyscall(syscall.SYS_TGKILL, process, thread, uintptr(syscall.SIGURG))
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func repeat(name string, work func(), end time.Duration) {
	runtime.LockOSThread()
	text := append([]byte(name), 0)
	syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&text[0])), 0)
	for cpuTime() < end {
		work()
	}
}

//go:noinline
func left(work func(), end time.Duration, group *sync.WaitGroup) {
	repeat("left", work, end) // left line
	group.Done()
}

//go:noinline
func right(work func(), end time.Duration, group *sync.WaitGroup) {
	repeat("right", work, end) // right line
	group.Done()
}

// wait returns when the process gets SIGUSR1.
func wait() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	fmt.Println("ready")
	<-signals
}

// The collector asks for assists when it has few CPUs and little time.
func init() {
	runtime.GOMAXPROCS(2)
	debug.SetGCPercent(10)
	runtime.LockOSThread()
}

func main() {
	milliseconds, err := strconv.Atoi(os.Args[1])
	if err != nil {
		panic(err)
	}
	for _, name := range os.Args[2:] {
		if name == "wait" {
			wait()
			continue
		}
		var group sync.WaitGroup
		end := cpuTime() + time.Duration(milliseconds)*time.Millisecond
		for pair := 0; pair == 0 || name == "crowd" && pair < 12; pair++ {
			group.Add(2)
			go left(works[name], end, &group)
			go right(works[name], end, &group)
		}
		group.Wait()
	}
}
