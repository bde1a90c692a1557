package etcdstore_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

type certificate struct {
	certFile, keyFile string
	template          *x509.Certificate
	key               *ecdsa.PrivateKey
}

// issue makes a certificate for 127.0.0.1 or, without an issuer, a CA.
func issue(t *testing.T, issuer *certificate, validFor time.Duration) *certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	propertyCheck(t, err)
	dir := t.TempDir()
	c := &certificate{filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), &x509.Certificate{
		Subject: pkix.Name{CommonName: dir}, IPAddresses: []net.IP{{127, 0, 0, 1}}, IsCA: issuer == nil, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(validFor),
	}, key}
	if issuer == nil {
		issuer = c
	}
	signed, err := x509.CreateCertificate(rand.Reader, c.template, issuer.template, key.Public(), issuer.key)
	propertyCheck(t, err)
	private, err := x509.MarshalECPrivateKey(key)
	propertyCheck(t, err)
	propertyCheck(t, os.WriteFile(c.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600))
	propertyCheck(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}), 0o600))
	return c
}

// startOwnCluster returns the address of an etcd with a cluster ID of its own. Given a CA, it wants client certificates.
func startOwnCluster(t *testing.T, ca *certificate) string {
	if ca == nil {
		return startWithCertificate(t, nil, nil)
	}
	return startWithCertificate(t, ca, issue(t, ca, time.Hour))
}

func startWithCertificate(t *testing.T, ca, serving *certificate) string {
	config := embed.NewConfig()
	config.Dir, config.InitialClusterToken = t.TempDir(), rand.Text()
	config.TickMs, config.ElectionMs, config.UnsafeNoFsync = 10, 50, true
	config.ListenClientUrls, config.ListenPeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, nil
	config.AdvertiseClientUrls, config.AdvertisePeerUrls = config.ListenClientUrls, []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	if ca != nil {
		config.ListenClientUrls[0].Scheme = "https"
		config.ClientTLSInfo = transport.TLSInfo{CertFile: serving.certFile, KeyFile: serving.keyFile, TrustedCAFile: ca.certFile, ClientCertAuth: true}
	}
	config.EnableGRPCGateway, config.ZapLoggerBuilder = false, embed.NewZapLoggerBuilder(zap.NewNop())
	server, err := embed.StartEtcd(config)
	propertyCheck(t, err)
	t.Cleanup(server.Close)
	<-server.Server.ReadyNotify()
	return server.Clients[0].Addr().String()
}

func listenOnLoopback(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	propertyCheck(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// refusingAddress is the near end of a connection: the port is held, and nothing listens on it.
func refusingAddress(t *testing.T) string {
	connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", listenOnLoopback(t).Addr().String())
	propertyCheck(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection.LocalAddr().String()
}

func TestDialNamesTheCauseWithoutWaiting(t *testing.T) {
	ca, otherCA := issue(t, nil, time.Hour), issue(t, nil, time.Hour)
	client, stranger, expired := issue(t, ca, time.Hour), issue(t, otherCA, time.Hour), issue(t, ca, -time.Hour)
	secure, plain := startOwnCluster(t, ca), etcdtest.Start(t, embedded.Options{}).Endpoint
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	with := func(endpoint, caFile, certFile, keyFile string) etcdstore.Config {
		return etcdstore.Config{Endpoints: strings.Split(endpoint, ","), CACert: caFile, Cert: certFile, Key: keyFile}
	}
	https, unchecked := "https://"+secure, with("https://"+secure, "", client.certFile, client.keyFile)
	unchecked.InsecureSkipTLSVerify = true
	for name, c := range map[string]struct {
		config etcdstore.Config
		// want is empty if the connection must work.
		want string
	}{
		"all in order":           {with(https, ca.certFile, client.certFile, client.keyFile), ""},
		"no scheme":              {with(secure, ca.certFile, client.certFile, client.keyFile), ""},
		"the server not checked": {unchecked, ""},
		"no endpoint":            {etcdstore.Config{}, "no etcd endpoint"},
		"nothing listens":        {with("http://"+refusingAddress(t), "", "", ""), "connection refused .*is etcd running"},
		"a web server":           {with(web.URL, "", "", ""), "not etcd"},
		"two clusters":           {with(plain+",http://"+startOwnCluster(t, nil), "", "", ""), "different etcd clusters"},
		"http to TLS":            {with("http://"+secure, "", "", ""), "try https://"},
		"TLS to http":            {with(strings.Replace(plain, "http", "https", 1), ca.certFile, "", ""), "try http://"},
		"no CA":                  {with(https, "", "", ""), "x509.*CA certificate"},
		"another CA":             {with(https, otherCA.certFile, client.certFile, client.keyFile), "x509.*CA certificate"},
		"no client certificate":  {with(https, ca.certFile, "", ""), "client certificate"},
		"another CA's client":    {with(https, ca.certFile, stranger.certFile, stranger.keyFile), "client certificate"},
		"an expired client":      {with(https, ca.certFile, expired.certFile, expired.keyFile), `client certificate .*tls.crt expired at \d{4}-`},
		"an expired server":      {with("https://"+startWithCertificate(t, ca, expired), ca.certFile, client.certFile, client.keyFile), `has expired: renew it\)$`},
		"no key":                 {with(https, ca.certFile, client.certFile, ""), "must be given together"},
		"another's key":          {with(https, ca.certFile, client.certFile, stranger.keyFile), "does not match"},
		"a missing certificate":  {with(https, ca.certFile, client.certFile+".gone", client.keyFile), "tls.crt.gone: no such file"},
		"a missing CA":           {with(https, ca.certFile+".gone", "", ""), "CA certificate.*no such file"},
		"a key for a CA":         {with(https, ca.keyFile, "", ""), "tls.key holds no PEM certificate"},
	} {
		// A Dial that waited for its timeout would meet this deadline first.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		c.config.DialTimeout = time.Hour
		live, err := etcdstore.Dial(ctx, c.config)
		if cancel(); err == nil {
			propertyCheck(t, live.Close())
		}
		if (err == nil) != (c.want == "") || (err != nil && !regexp.MustCompile(c.want).MatchString(err.Error())) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestDialGivesUpOnSilenceAtTheDialTimeout(t *testing.T) {
	silent := "http://" + listenOnLoopback(t).Addr().String()
	_, err := etcdstore.Dial(t.Context(), etcdstore.Config{Endpoints: []string{silent}, DialTimeout: 100 * time.Millisecond, CommandTimeout: time.Hour})
	if err == nil || !strings.Contains(err.Error(), silent+": no answer within the dial timeout of 100ms") {
		t.Fatal(err)
	}
}

func TestDialLeavesOutAMemberThatIsDown(t *testing.T) {
	etcd, down := etcdtest.Start(t, embedded.Options{}), "http://"+refusingAddress(t)
	revision := etcd.Put("/a", nil)
	live, err := etcdstore.Dial(t.Context(), etcdstore.Config{Endpoints: []string{down, etcd.Endpoint}, DialTimeout: time.Minute})
	propertyCheck(t, err)
	defer live.Close()
	if left := live.Unreachable(); len(left) != 1 || !strings.Contains(left[0].Error(), down) {
		t.Errorf("unreachable: %v", left)
	}
	if view, err := live.View(t.Context(), 0); err != nil || view.Revision() != revision {
		t.Errorf("reading gives %v, %v", view, err)
	}
}
