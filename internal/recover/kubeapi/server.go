package kubeapi

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/cert"
)

// Server serves a handler on loopback, over TLS, to clients that have its token.
// Its key and token are made afresh, and the key never leaves memory.
type Server struct {
	listener  net.Listener
	handler   http.Handler
	token     string
	authority []byte
}

// Listen opens a port; 0 means a free one. [Server.Serve] or [Server.Close] must follow.
func Listen(handler http.Handler, port int) (*Server, error) {
	const host = "127.0.0.1"
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", net.JoinHostPort(host, fmt.Sprint(port)), &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12})
	if err != nil {
		return nil, err
	}
	return &Server{listener: listener, handler: handler, token: rand.Text(), authority: chain}, nil
}

// URL is where the server listens.
func (s *Server) URL() string { return "https://" + s.listener.Addr().String() }

// Serve returns when ctx ends and no request is reading the source any more.
func (s *Server) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var requests sync.RWMutex
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.RLock()
			defer requests.RUnlock()
			switch {
			case ctx.Err() != nil:
				writeError(w, apierrors.NewServiceUnavailable("the server is stopping"))
			case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1:
				writeError(w, apierrors.NewUnauthorized("Unauthorized"))
			default:
				s.handler.ServeHTTP(w, r)
			}
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	err := server.Serve(s.listener)
	cancel()
	requests.Lock()
	defer requests.Unlock()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Close releases the port of a server that will not serve.
func (s *Server) Close() error { return s.listener.Close() }
