package etcdstore

import (
	"context"
	"net"
	"os"
)

// Via is another machine, from which etcd is reached, and on which the certificates lie.
type Via interface {
	ReadFile(path string) ([]byte, error)
	// Dial connects to HOST:PORT. Forward does so for much data, and need not tell of a refusal before the first read.
	Dial(ctx context.Context, address string) (net.Conn, error)
	Forward(ctx context.Context, address string) (net.Conn, error)
}

func (c Config) readFile(path string) ([]byte, error) {
	if c.Via != nil {
		return c.Via.ReadFile(path)
	}
	return os.ReadFile(path)
}

func dialVia(ctx context.Context, via Via, network, address string) (net.Conn, error) {
	if via != nil {
		return via.Dial(ctx, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
