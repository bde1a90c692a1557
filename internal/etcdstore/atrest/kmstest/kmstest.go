// Package kmstest gives a test a KMS v2 plugin on a socket of its own.
package kmstest

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	kmsapi "k8s.io/kms/apis/v2"
)

const (
	keyID      = "test-key"
	annotation = "kms.example.com"
)

// Plugin keeps the data keys that it is given, and hands out a random token for each.
type Plugin struct {
	kmsapi.UnimplementedKeyManagementServiceServer
	// Endpoint is what an encryption configuration names.
	Endpoint string
	// Decrypts counts the requests to unwrap a data key.
	Decrypts atomic.Int64

	server   *grpc.Server
	dataKeys sync.Map
}

// Start runs a plugin until the test ends.
func Start(t testing.TB) *Plugin {
	t.Helper()
	dir, err := os.MkdirTemp("", "kms") //nolint:usetesting // a test's own folder can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "kms.sock")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	p := &Plugin{Endpoint: "unix://" + socket, server: grpc.NewServer()}
	kmsapi.RegisterKeyManagementServiceServer(p.server, p)
	go func() { _ = p.server.Serve(listener) }()
	t.Cleanup(p.Stop)
	return p
}

// Stop closes the socket.
func (p *Plugin) Stop() { p.server.Stop() }

// Forget loses every data key.
func (p *Plugin) Forget() { p.dataKeys.Clear() }

// Status is always healthy.
func (p *Plugin) Status(context.Context, *kmsapi.StatusRequest) (*kmsapi.StatusResponse, error) {
	return &kmsapi.StatusResponse{Version: "v2", Healthz: "ok", KeyId: keyID}, nil
}

// Encrypt swaps a data key for a token.
func (p *Plugin) Encrypt(_ context.Context, request *kmsapi.EncryptRequest) (*kmsapi.EncryptResponse, error) {
	token := rand.Text()
	p.dataKeys.Store(token, request.Plaintext)
	return &kmsapi.EncryptResponse{Ciphertext: []byte(token), KeyId: keyID, Annotations: map[string][]byte{annotation: []byte(token)}}, nil
}

// Decrypt swaps it back, provided that the key ID and the annotation came along.
func (p *Plugin) Decrypt(_ context.Context, request *kmsapi.DecryptRequest) (*kmsapi.DecryptResponse, error) {
	p.Decrypts.Add(1)
	stored, _ := p.dataKeys.Load(string(request.Ciphertext))
	dataKey, found := stored.([]byte)
	if !found || request.KeyId != keyID || string(request.Annotations[annotation]) != string(request.Ciphertext) {
		return nil, errors.New("no such data key")
	}
	return &kmsapi.DecryptResponse{Plaintext: dataKey}, nil
}
