// Command etcdrescue finds and repairs stuck Kubernetes objects in etcd. See the README.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/command"
)

func main() {
	paceCollector()
	stops := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// To listen for a signal would undo nohup, which ignores it.
	if !signal.Ignored(syscall.SIGHUP) {
		stops = append(stops, syscall.SIGHUP)
	}
	ctx, restore := signal.NotifyContext(context.Background(), stops...)
	// The first signal asks for a clean stop. A second one kills, which every operation survives.
	context.AfterFunc(ctx, restore)
	os.Exit(int(command.Main(ctx, version(), os.Args[1:])))
}
