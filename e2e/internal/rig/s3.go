package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// Bucket is the one that an [S3] has.
const Bucket = "backups"

// S3 is a real S3 server, behind a proxy that can inject faults.
type S3 struct {
	Settings place.Settings
	fault    atomic.Pointer[Fault]
}

// Fault answers a request, or passes it on to the server.
type Fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

// StartS3 runs `rclone serve s3` until the test ends.
func StartS3(t testing.TB) *S3 {
	t.Helper()
	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	s := &S3{Settings: place.Settings{Region: "us-east-1", AccessKey: "the-access-key", SecretKey: "the-secret-key"}}
	data := filepath.Join(dir, "data")
	must(t, os.MkdirAll(filepath.Join(data, Bucket), 0o700))
	server := newServer(t, dir, "rclone")
	server.start(t, searchPath{filepath.Join(toolsFolder(t), "rclone", "bin")}.find(t, "rclone"), []string{
		"serve", "s3", data, "--addr=" + address, "--auth-key=" + s.Settings.AccessKey + "," + s.Settings.SecretKey,
		"--config=" + os.DevNull, "--cache-dir=" + filepath.Join(dir, "cache"),
	})
	server.await(t, func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	behind := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	behind.Transport = new(http.Transport)
	behind.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := s.fault.Load(); fault != nil && *fault != nil {
			(*fault)(w, r, behind)
		} else {
			behind.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	s.Settings.Endpoint = front.URL
	return s
}

// Inject replaces the fault. nil ends it.
func (s *S3) Inject(fault Fault) { s.fault.Store(&fault) }

// Env sets a shell up for the server.
func (s *S3) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.Settings.Endpoint, "AWS_REGION=" + s.Settings.Region,
		"AWS_ACCESS_KEY_ID=" + s.Settings.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.Settings.SecretKey,
	}
}

// Access reaches the server from this process.
func (s *S3) Access() *place.Access {
	access := new(place.Access)
	access.Know(Bucket, s.Settings)
	return access
}

// Refuse answers with one of S3's errors.
func Refuse(w http.ResponseWriter, r *http.Request, status int, code, more string) {
	_, _ = io.Copy(io.Discard, r.Body) // a client that has gone needs no answer
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message>%s</Error>", code, r.Header.Get("Authorization"), more)
}
