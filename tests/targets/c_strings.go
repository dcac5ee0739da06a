// Loses the copies that cgo makes for C.
package main

// #include <string.h>
import "C"

//go:noinline
func measure(name string) int {
	return int(C.strlen(C.CString(name))) // the leak
}

func main() {
	for i := 0; i < 100; i++ {
		measure("fifteen letters")
	}
}
