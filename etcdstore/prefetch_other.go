//go:build !linux

package etcdstore

import (
	"context"

	"golang.org/x/sys/unix"
)

// prefetch asks for a mapped file to be read ahead. It is only advice.
func prefetch(_ context.Context, data []byte) { _ = unix.Madvise(data, unix.MADV_WILLNEED) }
