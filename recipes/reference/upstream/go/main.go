// Command txe-info shows how it was built, and runs one kernel through libtensorlite.
package main

/*
#cgo CXXFLAGS: -std=c++17
#cgo LDFLAGS: -ltensorlite
#include <stdlib.h>
#include "../include/tensorlite.h"
#include "host.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"
)

type vector [4]float32

// The library keeps the reason for a failure per thread.
func init() { runtime.LockOSThread() }

func main() {
	if err := report(); err != nil {
		fmt.Fprintln(os.Stderr, "txe-info:", err)
		os.Exit(1)
	}
}

func report() error {
	fmt.Printf("tensorlite %s\n", C.GoString(C.tl_version()))
	fmt.Printf("library compiler: %s\n", C.GoString(C.tl_compiler()))
	fmt.Printf("cgo compiler: %s\n", C.GoString(C.host_compiler()))

	if theirs := C.tl_tensor_size(); theirs != C.sizeof_tl_tensor {
		return fmt.Errorf("tl_tensor has %d bytes here and %d in the library; "+
			"give cgo and CMake the same GGML_PERF* define", C.sizeof_tl_tensor, theirs)
	}
	fmt.Printf("tl_tensor: %d bytes\n", C.sizeof_tl_tensor)

	blobs := C.host_blobs_folder()
	if C.GoString(blobs) == "" {
		return errors.New("no blobs folder beside the program or one level up")
	}
	if reason := C.tl_load_backend(C.CString("txe"), blobs); reason != nil {
		return errors.New(C.GoString(reason))
	}

	inputs := []C.tl_tensor{tensor(vector{1, 2, 3, 4}), tensor(vector{10, 20, 30, 40})}
	out := tensor(vector{})
	if reason := C.tl_run(C.CString("txe_add"), &inputs[0], 2, 0, &out); reason != nil {
		return fmt.Errorf("txe_add: %s", C.GoString(reason))
	}
	sum, expected := *(*vector)(unsafe.Pointer(out.data)), vector{11, 22, 33, 44}
	if sum != expected {
		return fmt.Errorf("txe_add gave %v instead of %v", sum, expected)
	}
	fmt.Println("txe_add:", sum)
	return nil
}

// tensor copies values to C's heap: a struct that C reads may hold no Go pointer.
func tensor(values vector) C.tl_tensor {
	data := C.malloc(C.size_t(unsafe.Sizeof(values)))
	*(*vector)(data) = values
	return C.tl_tensor{rows: 1, columns: C.size_t(len(values)), data: (*C.float)(data)}
}
