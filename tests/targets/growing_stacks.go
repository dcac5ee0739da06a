// Calls malloc through cgo from goroutines whose stacks grow, and so move, between the calls.
package main

/*
#include <stdlib.h>
void *volatile kept;
__attribute__((noinline)) void keep_block(void) { kept = malloc(1234); }
*/
import "C"

import (
	"runtime"
	"sync"
)

//go:noinline
func descend(depth int) byte {
	var padding [4096]byte

	padding[depth] = byte(depth)
	C.keep_block()
	if depth == 1 {
		runtime.GC()
		return 0
	}
	return descend(depth-1) + padding[depth/2]
}

func main() {
	var group sync.WaitGroup

	for i := 0; i < 16; i++ {
		group.Add(1)
		go func() {
			descend(100)
			group.Done()
		}()
	}
	group.Wait()
}
