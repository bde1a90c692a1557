// Package porttest finds loopback ports for servers that tests stop and start again.
package porttest

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"sync/atomic"
)

const (
	// These ports lie below the kernel's ephemeral range, so that no outgoing connection takes one while its server is stopped.
	firstPort, ports = 10000, 20000
	// A process starts at its PID times this, so that test programs that run side by side use different ports.
	perProcess = 997
)

var tried atomic.Int64

// Free returns a port on which nothing listens at 127.0.0.1, and which no earlier call has returned.
func Free(ctx context.Context) (string, error) {
	for n := tried.Add(1); n <= ports; n = tried.Add(1) {
		port := strconv.FormatInt(firstPort+(int64(os.Getpid())*perProcess+n)%ports, 10)
		if listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", errors.New("no port is free on 127.0.0.1")
}
