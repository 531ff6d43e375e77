// Runs the case of the library that it is linked with, while the runtime preempts and collects.
package main

// void work(void);
import "C"

import (
	"fmt"
	"runtime"
)

func main() {
	go func() {
		for {
			runtime.GC()
		}
	}()
	C.work()
	fmt.Println("verified")
}
