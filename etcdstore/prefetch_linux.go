package etcdstore

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// prefetch reads a mapped file once from start to end. A walk alone asks the disk for pages in the
// tree's order, which is many times slower. It is only advice: an error shows where the bytes are used.
func prefetch(ctx context.Context, data []byte) {
	// Huge pages make each read large. That ends with this pass, or a file larger than memory would thrash.
	_ = unix.Madvise(data, unix.MADV_HUGEPAGE)
	defer func() { _ = unix.Madvise(data, unix.MADV_NOHUGEPAGE) }()
	for chunk := range slices.Chunk(data, 8<<20) {
		err := unix.Madvise(chunk, unix.MADV_POPULATE_READ)
		if errors.Is(err, unix.EINVAL) { // before Linux 5.14
			err = CatchFault(func() error { return touch(chunk) })
		}
		if err != nil || ctx.Err() != nil {
			return
		}
	}
}

// touch reads a byte of each run of pages that the kernel maps together.
func touch(data []byte) error {
	var sum byte
	for i := 0; i < len(data); i += 64 << 10 {
		sum += data[i]
	}
	runtime.KeepAlive(sum)
	return nil
}
