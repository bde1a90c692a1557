package etcdstore

import (
	"errors"
	"runtime/debug"
)

// ErrVanished means that part of an open file could no longer be read.
var ErrVanished = errors.New("the file was cut short while it was being read, or its disk failed")

// CatchFault turns a memory fault in a [File]'s mapped bytes, which would end the process, into [ErrVanished].
// A walk already runs its visitor this way; a goroutine that is handed values must call it itself.
func CatchFault(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		// A nil dereference has no address, and stays a panic.
		switch failure := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrVanished
		default:
			panic(failure)
		}
	}()
	return read()
}
