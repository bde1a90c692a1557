package etcdstore_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// kineStatus answers as kine does: with a size and a borrowed version, under an empty header.
type kineStatus struct {
	etcdserverpb.UnimplementedMaintenanceServer
}

func (kineStatus) Status(context.Context, *etcdserverpb.StatusRequest) (*etcdserverpb.StatusResponse, error) {
	return &etcdserverpb.StatusResponse{Header: &etcdserverpb.ResponseHeader{}, DbSize: 4096, Version: "3.5.13"}, nil
}

// foldersOnly finds nothing in a range that is no folder, as kine 0.14 does.
type foldersOnly struct {
	etcdserverpb.UnimplementedKVServer
}

func (foldersOnly) Range(context.Context, *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	return &etcdserverpb.RangeResponse{Header: &etcdserverpb.ResponseHeader{Revision: 2}}, nil
}

func TestDialRefusesAKineThatReadsOnlyFolders(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	etcdserverpb.RegisterMaintenanceServer(server, kineStatus{})
	etcdserverpb.RegisterKVServer(server, foldersOnly{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	_, err = etcdstore.Dial(t.Context(), etcdstore.Config{Endpoints: []string{"http://" + listener.Addr().String()}, DialTimeout: etcdstore.DefaultCommandTimeout})
	if !errors.Is(err, etcdstore.ErrKine) {
		t.Fatal(err)
	}
}
