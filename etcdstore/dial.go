package etcdstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Defaults for the zero timeouts of a [Config].
const (
	DefaultDialTimeout    = 2 * time.Second
	DefaultCommandTimeout = 20 * time.Second
)

// Config says how to reach etcd, in etcdctl's terms.
type Config struct {
	Endpoints []string
	// CACert, Cert and Key are paths of PEM files.
	CACert, Cert, Key     string
	InsecureSkipTLSVerify bool
	User, Password        string
	DialTimeout           time.Duration
	// CommandTimeout bounds each request, not a whole walk.
	CommandTimeout time.Duration

	// Via is nil unless etcd is reached from another machine. The paths above are then that machine's.
	Via Via
	// Local is what this machine's files say of the member that runs on it, if anything.
	Local Local
	// KineDatabase opens the SQLite file of the kine at an endpoint, or fails with [fs.ErrNotExist]. Only a kine before 0.16.3 needs it.
	KineDatabase func(ctx context.Context, endpoint string) (Source, error)
	// Warn, unless it is nil, hears of a request that was met in a lesser way.
	Warn func(text string)
}

// Local is a member's own settings. Its paths can be opened as they are. What is not known is empty.
type Local struct {
	// Distribution is what installed it.
	Distribution    string
	Name            string
	DataDir, WALDir string
	// PeerURLs are those at which it expects its peers to find it.
	PeerURLs    []string
	MetricsURLs []string
	// Certificates are the files that it shows to clients and peers, and those that it trusts.
	Certificates []string
}

func (c Config) dialTimeout() time.Duration { return cmp.Or(c.DialTimeout, DefaultDialTimeout) }

func (c Config) usesTLS() bool {
	return c.CACert != "" || c.Cert != "" || c.Key != "" || c.InsecureSkipTLSVerify
}

func (c Config) urlOf(endpoint string) string { return withScheme(endpoint, c.usesTLS()) }

// withScheme completes an endpoint as etcd's client does.
func withScheme(endpoint string, secure bool) string {
	switch {
	case strings.Contains(endpoint, "://"), strings.HasPrefix(endpoint, "unix:"), strings.HasPrefix(endpoint, "unixs:"):
		return endpoint
	case secure:
		return "https://" + endpoint
	}
	return "http://" + endpoint
}

// Dial connects to etcd, or says within the dial timeout why it cannot.
// Endpoints that do not answer are left out, and listed by [Live.Unreachable]. If none answers, the error is a [*DialError].
func Dial(ctx context.Context, config Config) (*Live, error) {
	if len(config.Endpoints) == 0 {
		return nil, errors.New("no etcd endpoint was given")
	}
	tlsConfig, err := config.tls()
	if err != nil {
		return nil, err
	}
	client := clientv3.Config{
		TLS:         tlsConfig,
		DialTimeout: config.dialTimeout(),
		Logger:      zap.NewNop(),
		// The server's own limit is the one that counts.
		MaxCallSendMsgSize: 64 << 20,
		// With windows this large, a page of keys arrives without waiting for flow control, and in few reads.
		DialOptions: []grpc.DialOption{
			grpc.WithStaticStreamWindowSize(4 * pageBytes), grpc.WithStaticConnWindowSize(8 * pageBytes), grpc.WithReadBufferSize(512 << 10),
		},
	}
	if config.Via != nil {
		client.DialOptions = append(client.DialOptions, grpc.WithContextDialer(config.Via.Forward))
		// A tunnel can die without a word.
		client.DialKeepAliveTime, client.DialKeepAliveTimeout = 15*time.Second, 15*time.Second
	}
	client.Username, client.Password = config.User, config.Password
	live := &Live{config: config, clientConfig: client, timeout: cmp.Or(config.CommandTimeout, DefaultCommandTimeout)}
	if err := live.dial(ctx, config); err != nil {
		return nil, errors.Join(err, live.Close())
	}
	return live, nil
}

func (l *Live) dial(ctx context.Context, config Config) error {
	links, failures := make([]*link, len(config.Endpoints)), make([]error, len(config.Endpoints))
	var wg sync.WaitGroup
	for i, endpoint := range config.Endpoints {
		wg.Go(func() { links[i], failures[i] = l.connect(ctx, endpoint) })
	}
	wg.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	if links = slices.DeleteFunc(links, func(m *link) bool { return m == nil }); len(links) == 0 {
		return &DialError{config, failures}
	}
	l.unreachable = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	return l.chooseMembers(ctx, links)
}

// connect opens a link to one endpoint. It stays open until l is closed.
func (l *Live) connect(ctx context.Context, endpoint string) (_ *link, err error) {
	m := &link{endpoint: endpoint, config: l.clientConfig, timeout: l.timeout, metricsURLs: l.config.Local.MetricsURLs, via: l.config.Via}
	m.config.Endpoints = []string{endpoint}
	anonymous := m.config
	anonymous.Username, anonymous.Password = "", ""
	if m.anonymous, err = clientv3.New(anonymous); err != nil {
		return nil, fmt.Errorf("cannot reach etcd at %s: %w", endpoint, err)
	}
	m.client = m.anonymous
	if err = m.probe(ctx); err != nil {
		err = fmt.Errorf("cannot reach etcd at %s: %w", endpoint, err)
	} else if m.config.Username != "" {
		err = m.logIn()
	}
	if err != nil {
		_ = m.close()
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opened = append(l.opened, m)
	return m, nil
}

func (m *link) logIn() error {
	client, err := clientv3.New(m.config)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("logging in to etcd as %s timed out: a password login needs quorum, a client certificate does not", m.config.Username)
	} else if err != nil {
		return fmt.Errorf("logging in to etcd at %s: %w", m.endpoint, err)
	}
	// The client would send its expired token along when it logs in again. etcd 3.4 refuses that, and the client then tries for ever.
	client.Auth, m.client = m.anonymous.Auth, client
	return nil
}

func (c Config) tls() (*tls.Config, error) {
	if !c.usesTLS() {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.InsecureSkipTLSVerify}
	if c.CACert != "" {
		pem, err := c.readFile(c.CACert)
		if err != nil {
			return nil, fmt.Errorf("reading the CA certificate: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", c.CACert)
		}
	}
	if (c.Cert == "") != (c.Key == "") {
		return nil, errors.New("a client certificate and its key must be given together")
	}
	if c.Cert != "" {
		pair, err := c.keyPair()
		if err != nil {
			return nil, fmt.Errorf("loading the client certificate %s and key %s: %w", c.Cert, c.Key, err)
		}
		// The certificate is offered even if the server asks for other CAs, so that its refusal says "wrong" rather than "missing".
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

func (c Config) keyPair() (tls.Certificate, error) {
	certificate, err := c.readFile(c.Cert)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := c.readFile(c.Key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

// expired names the client's certificates that have run out, as the server's refusal of one may be only a closed connection.
func (c Config) expired() (errs []error) {
	now := time.Now()
	for _, certificate := range OutOfDate(c.readCertificates(c.Cert, c.CACert), now) {
		role := "client"
		if certificate.Authority {
			role = "CA"
		}
		if now.After(certificate.Expires) {
			errs = append(errs, fmt.Errorf("the %s certificate %s expired at %s: renew it", role, certificate.Name, certificate.Expires.Format(time.RFC3339)))
		}
	}
	return errs
}

// probe makes one call that does not wait for a connection: the client's own calls retry until their deadline, and hide the cause.
func (m *link) probe(ctx context.Context) error {
	config, endpoint := m.config, m.endpoint
	bounded, cancel := context.WithTimeout(ctx, config.DialTimeout)
	defer cancel()
	m.kine = m.isKineSocket(bounded)
	if m.kine {
		return nil
	}
	_, err := etcdserverpb.NewMaintenanceClient(m.anonymous.ActiveConnection()).Status(bounded, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(false))
	switch status.Code(err) {
	case codes.OK, codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated:
		return nil // etcd answered, if only to ask for a login
	case codes.DeadlineExceeded:
		return m.explainSilence(ctx)
	case codes.Unavailable:
		// gRPC gives up on a connection by itself after 20 seconds, which a long dial timeout outlasts.
		if message := status.Convert(err).Message(); strings.Contains(message, "deadline exceeded") || strings.Contains(message, "use of closed network connection") {
			return m.explainSilence(ctx)
		}
		secure := strings.HasPrefix(endpoint, "https:") || (config.TLS != nil && !strings.HasPrefix(endpoint, "http:"))
		return errors.New(explainUnavailable(status.Convert(err).Message(), secure))
	}
	if bounded.Err() != nil {
		return m.explainSilence(ctx)
	}
	return fmt.Errorf("it answers, but not as etcd's client port does: %s", status.Convert(err).Message())
}

// explainSilence tells a port that nothing leads to from one that takes connections. etcd listens as soon as it starts, but serves only once it has a leader.
func (m *link) explainSilence(ctx context.Context) error {
	const glance = 250 * time.Millisecond
	err := fmt.Errorf("%w of %s", ErrNoAnswer, m.config.DialTimeout)
	if probePort(ctx, m.via, withScheme(m.endpoint, m.config.TLS != nil), glance).State == PortOpen {
		return fmt.Errorf("%w, though the port takes connections (a member that starts without a quorum serves no client until it has a leader)", err)
	}
	return err
}

func explainUnavailable(message string, secure bool) string {
	_, cause, found := strings.Cut(message, "desc = ")
	if !found {
		cause = message
	}
	cause = strings.NewReplacer("transport: ", "", "Error while dialing: ", "", `\"`, `"`).Replace(strings.Trim(cause, `"`))
	has := func(text string) bool { return strings.Contains(cause, text) }
	switch {
	case has("connection refused"):
		return cause + " (is etcd running, and is this its client port?)"
	case has("certificate has expired or is not yet valid") && has(" is before "):
		return cause + " (correct this machine's clock, or renew a certificate that was made by a wrong one)"
	case has("certificate has expired or is not yet valid"):
		return cause + " (the server's certificate, or its CA's, has expired: renew it)"
	case has("x509"):
		return cause + " (the CA certificate or the host name does not match the server's certificate)"
	case has("remote error: tls"):
		return cause + " (the server wants a valid client certificate signed by its own CA)"
	case has("dial "):
		return cause
	case has("handshake"):
		return cause + " (the server may not use TLS: try http://)"
	case secure:
		return cause + " (the server hung up after the TLS handshake: it may have rejected the client certificate, or not be etcd)"
	}
	return cause + " (the server may want TLS: try https:// and certificates; or it is not etcd)"
}
