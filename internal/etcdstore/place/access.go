package place

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"
)

// Access holds the connections to buckets. A nil one uses the AWS_* variables and files alone.
type Access struct {
	// InstanceRole allows asking the machine's metadata service for credentials.
	InstanceRole bool
	// Nodes is nil unless there is a kubeconfig.
	Nodes Nodes

	mutex   sync.Mutex
	known   map[string]Settings
	clients map[string]*minio.Client
}

// Settings say how to reach one bucket. What is empty has its default.
type Settings struct {
	// Endpoint is a URL.
	Endpoint, Region                   string
	AccessKey, SecretKey, SessionToken string
	// CA is in PEM.
	CA         []byte
	SkipVerify bool
	Proxy      string
	// Lookup is "dns" or "path".
	Lookup string
}

// Know gives a bucket settings that were discovered. They come before the environment's.
func (a *Access) Know(bucket string, settings Settings) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.known == nil {
		a.known = map[string]Settings{}
	}
	a.known[bucket] = settings
}

var plainAccess Access

func (a *Access) client(bucket string) (*minio.Client, error) {
	if a == nil {
		a = &plainAccess
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if client := a.clients[bucket]; client != nil {
		return client, nil
	}
	settings, isKnown := a.known[bucket]
	if !isKnown {
		var err error
		if settings, err = fromEnvironment(); err != nil {
			return nil, err
		}
	}
	client, err := settings.connect(a.InstanceRole)
	if err != nil {
		return nil, err
	}
	if a.clients == nil {
		a.clients = map[string]*minio.Client{}
	}
	a.clients[bucket] = client
	return client, nil
}

// fromEnvironment reads all but the credentials, which the client's own providers find.
func fromEnvironment() (s Settings, err error) {
	home, _ := os.UserHomeDir() // without one, there is no file
	config, err := ini.LoadSources(ini.LoadOptions{Loose: true, AllowNestedValues: true, SkipUnrecognizableLines: true},
		cmp.Or(os.Getenv("AWS_CONFIG_FILE"), filepath.Join(home, ".aws", "config")))
	if err != nil {
		// The parser's own error may quote a line, and so a key.
		return s, errors.New("AWS's config file cannot be read")
	}
	profile := config.Section("default")
	if name := os.Getenv("AWS_PROFILE"); name != "" && name != "default" {
		profile = config.Section("profile " + name)
	}
	s.Endpoint = cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), profile.Key("endpoint_url").String())
	s.Region = cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), profile.Key("region").String())
	if bundle := cmp.Or(os.Getenv("AWS_CA_BUNDLE"), profile.Key("ca_bundle").String()); bundle != "" {
		if s.CA, err = os.ReadFile(bundle); err != nil {
			return s, fmt.Errorf("AWS_CA_BUNDLE cannot be read: %v", err) //nolint:errorlint // it is not the object that is missing
		}
	}
	return s, nil
}

// patience is how long a server may send nothing.
const patience = 30 * time.Second

func (s Settings) connect(instanceRole bool) (*minio.Client, error) {
	endpoint, err := url.Parse(cmp.Or(s.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the S3 server's address, as in AWS_ENDPOINT_URL, must be https://HOST[:PORT] or http://HOST[:PORT]")
	}
	options := &minio.Options{Secure: endpoint.Scheme == "https", Region: s.Region, MaxRetries: attempts}
	options.BucketLookup = map[string]minio.BucketLookupType{"dns": minio.BucketLookupDNS, "path": minio.BucketLookupPath}[s.Lookup]
	if options.Transport, err = s.transport(); err != nil {
		return nil, err
	}
	if options.Creds, err = s.credentials(instanceRole); err != nil {
		return nil, err
	}
	return minio.New(endpoint.Host, options)
}

func (s Settings) transport() (*http.Transport, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = patience
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: s.SkipVerify}
	if len(s.CA) > 0 {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(s.CA) {
			return nil, errors.New("the S3 server's CA holds no certificate in PEM")
		}
	}
	if s.Proxy != "" {
		proxy, err := url.Parse(s.Proxy)
		if err != nil {
			return nil, errors.New("the S3 proxy's address is not a URL")
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	return transport, nil
}

// credentials fails if there are none, so that no request goes out unless someone has set a bucket up.
func (s Settings) credentials(instanceRole bool) (*credentials.Credentials, error) {
	if s.AccessKey != "" {
		return credentials.NewStaticV4(s.AccessKey, s.SecretKey, s.SessionToken), nil
	}
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	if instanceRole {
		providers = append(providers, &credentials.IAM{Client: &http.Client{Timeout: patience}})
	}
	chain := credentials.NewChainCredentials(providers)
	if found, err := chain.GetWithContext(nil); err != nil || found.AccessKeyID == "" {
		return nil, ErrNoCredentials
	}
	return chain, nil
}
