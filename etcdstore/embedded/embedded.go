// Package embedded runs a real, throwaway etcd in this process, on loopback.
//
// [Start] gives a [Server], empty or with a copy of a snapshot's keys. Give its [Server.Endpoint] to [etcdstore.Dial], and rehearse
// a change there: the snapshot is not modified, and [Server.Close] removes all that was written. The server has no authentication,
// so every user of the machine can read it.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// Options say what a server starts with. The zero value is an empty server on a free port.
type Options struct {
	// Snapshot is a bare database file to copy the keys from. It is not modified, and not checked: see [etcdstore.File.CheckLoadable].
	Snapshot string
	// Port is the client port.
	Port int
	// Quota is the size in bytes at which etcd raises NOSPACE. The default is 8 GiB more than the snapshot.
	Quota int64
}

// Server is a running etcd of one member.
type Server struct {
	etcd *embed.Etcd
	dir  *scratch.Folder
}

// The member never has a peer, so nothing listens here.
var peerURL = url.URL{Scheme: "http", Host: "127.0.0.1:0"}

// Start returns once the server answers. Its data lives in a private temporary folder until Close.
func Start(ctx context.Context, options Options) (_ *Server, err error) {
	dir, err := scratch.NewFolder("sandbox")
	if err != nil {
		return nil, err
	}
	server := &Server{dir: dir}
	defer func() {
		if err != nil {
			err = errors.Join(err, server.Close())
		}
	}()
	config := newConfig(filepath.Join(dir.Path, "data"), options)
	if options.Snapshot != "" {
		if err := restore(options.Snapshot, config); err != nil {
			return nil, fmt.Errorf("loading %s: %w", options.Snapshot, err)
		}
	}
	if server.etcd, err = embed.StartEtcd(config); err != nil {
		return nil, fmt.Errorf("starting etcd: %w", err)
	}
	select {
	case <-server.etcd.Server.ReadyNotify():
		return server, nil
	case err := <-server.etcd.Err():
		return nil, fmt.Errorf("starting etcd: %w", err)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func newConfig(dir string, options Options) *embed.Config {
	client := []url.URL{{Scheme: "http", Host: net.JoinHostPort("127.0.0.1", fmt.Sprint(options.Port))}}
	config := embed.NewConfig()
	config.Dir, config.Name = dir, etcdstore.SandboxName
	config.ListenClientUrls, config.AdvertiseClientUrls = client, client
	config.ListenPeerUrls, config.AdvertisePeerUrls = nil, []url.URL{peerURL}
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(fatalLogger())
	config.EnableGRPCGateway = false
	// A lone member has no election to lose, and throwaway data needs no sync.
	config.TickMs, config.ElectionMs, config.UnsafeNoFsync = 10, 50, true
	config.QuotaBackendBytes = options.Quota
	if options.Quota == 0 {
		config.QuotaBackendBytes = 8 << 30
		if info, err := os.Stat(options.Snapshot); err == nil {
			config.QuotaBackendBytes += info.Size()
		}
	}
	return config
}

func restore(path string, config *embed.Config) error {
	// A child that is forked meanwhile would hold the lock of the new WAL until it has started its program. etcd would then find
	// the WAL locked, and end this process.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return snapshot.NewV3(fatalLogger()).Restore(snapshot.RestoreConfig{
		SnapshotPath:        path,
		Name:                config.Name,
		OutputDataDir:       config.Dir,
		PeerURLs:            []string{peerURL.String()},
		InitialCluster:      config.InitialCluster,
		InitialClusterToken: config.InitialClusterToken,
		SkipHashCheck:       true,
	})
}

// fatalLogger is silent but for a fatal error. etcd ends the whole process after one, which must not happen without a word.
func fatalLogger() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "name", MessageKey: "message"})
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zapcore.FatalLevel)).Named("embedded etcd")
}

// Endpoint is the client URL.
func (s *Server) Endpoint() string { return "http://" + s.etcd.Clients[0].Addr().String() }

// Close stops the server and removes its data.
func (s *Server) Close() error {
	if s.etcd != nil {
		s.etcd.Close()
	}
	return s.dir.Close()
}
