package atrest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/uuid"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2"
	kmsapi "k8s.io/kms/apis/v2"
	kmsservice "k8s.io/kms/pkg/service"
	kmsutil "k8s.io/kms/pkg/util"
)

const (
	defaultKMSTimeout = 3 * time.Second
	// failureMemory is how long a plugin's failure is remembered, so that thousands of values do not each wait for the same timeout.
	failureMemory = time.Minute
)

func (c *config) kmsEntries(kms *apiserverv1.KMSConfiguration) ([]entry, error) {
	if kms.Name == "" {
		return nil, errors.New("kms has no name")
	}
	switch kms.APIVersion {
	case "", "v1":
		return []entry{{prefix: []byte("k8s:enc:kms:v1:" + kms.Name + ":"), transformer: kmsV1{}}}, nil
	case "v2":
	default:
		return nil, fmt.Errorf("kms %q has apiVersion %q, which is neither v1 nor v2", kms.Name, kms.APIVersion)
	}
	socket, err := kmsutil.ParseEndpoint(kms.Endpoint)
	if err != nil {
		return nil, fmt.Errorf("kms %q needs an endpoint such as unix:///run/kms.sock: %w", kms.Name, err)
	}
	p := &plugin{socket: socket, timeout: defaultKMSTimeout, failures: map[string]failure{}}
	if kms.Timeout != nil && kms.Timeout.Duration > 0 {
		p.timeout = kms.Timeout.Duration
	}
	// The connection is made by the first call.
	p.connection, err = grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			if c.elsewhere {
				return nil, errors.New("its socket is on the node, and no port-forward reaches that")
			}
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}))
	if err != nil {
		return nil, err
	}
	c.plugins = append(c.plugins, p)
	reader := kmsv2.NewEnvelopeTransformer(p, kms.Name, func() (kmsv2.State, error) { return kmsv2.State{}, nil }, "")
	return []entry{{prefix: []byte("k8s:enc:kms:v2:" + kms.Name + ":"), transformer: &kmsV2{Read: reader, name: kms.Name, plugin: p}}}, nil
}

// kmsV1 lets the rest of a file be used although it names a v1 plugin.
type kmsV1 struct{}

var errKMSv1 = errors.New("KMS v1 is not supported, only KMS v2")

func (kmsV1) TransformFromStorage(context.Context, []byte, value.Context) ([]byte, bool, error) {
	return nil, false, errKMSv1
}

func (kmsV1) TransformToStorage(context.Context, []byte, value.Context) ([]byte, error) {
	return nil, errKMSv1
}

// kmsV2 asks the plugin for a data key only when something is written.
type kmsV2 struct {
	value.Read
	name   string
	plugin *plugin

	mu     sync.Mutex
	writer value.Write
}

func (k *kmsV2) TransformToStorage(ctx context.Context, plain []byte, key value.Context) ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.writer == nil {
		uid := string(uuid.NewUUID())
		// A plain data key, as Kubernetes 1.27 cannot read a seed and every later release reads both.
		transformer, wrapped, cacheKey, err := kmsv2.GenerateTransformer(ctx, uid, k.plugin, false)
		if err != nil {
			return nil, err
		}
		k.writer = kmsv2.NewEnvelopeTransformer(k.plugin, k.name, func() (kmsv2.State, error) {
			return kmsv2.State{
				Transformer: transformer, UID: uid, CacheKey: cacheKey, ExpirationTimestamp: time.Now().Add(time.Hour),
				EncryptedObjectKeyID: wrapped.KeyID, EncryptedObjectAnnotations: wrapped.Annotations,
				EncryptedObjectEncryptedDEKSource: wrapped.EncryptedDEKSource, EncryptedObjectEncryptedDEKSourceType: wrapped.EncryptedDEKSourceType,
			}, nil
		}, "")
	}
	sealed, err := k.writer.TransformToStorage(ctx, plain, key)
	if err != nil {
		return nil, err
	}
	// The reader has a cache of its own, so this proves that the plugin will unwrap the data key.
	if _, _, err := k.TransformFromStorage(ctx, sealed, key); err != nil {
		return nil, err
	}
	return sealed, nil
}

// plugin is a KMS v2 client that fails at once when nothing listens. The client in k8s.io/apiserver would wait for the socket, and log.
type plugin struct {
	socket     string
	timeout    time.Duration
	connection *grpc.ClientConn

	mu sync.Mutex
	// failures are by wrapped data key. The one under "" is the plugin's as a whole.
	failures map[string]failure
}

type failure struct {
	err error
	at  time.Time
}

func (p *plugin) close() error { return p.connection.Close() }

func (p *plugin) call(ctx context.Context, subject string, request func(context.Context, kmsapi.KeyManagementServiceClient) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, known := range []failure{p.failures[""], p.failures[subject]} {
		if known.err != nil && time.Since(known.at) < failureMemory {
			return known.err
		}
	}
	bounded, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	err := request(bounded, kmsapi.NewKeyManagementServiceClient(p.connection))
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case code == codes.Unavailable || code == codes.DeadlineExceeded:
		subject = ""
		err = fmt.Errorf("the KMS plugin at %s does not answer: %s", p.socket, status.Convert(err).Message())
	default:
		err = fmt.Errorf("the KMS plugin at %s refused: %s", p.socket, status.Convert(err).Message())
	}
	p.failures[subject] = failure{err, time.Now()}
	return err
}

func (p *plugin) Decrypt(ctx context.Context, uid string, request *kmsservice.DecryptRequest) ([]byte, error) {
	var reply *kmsapi.DecryptResponse
	err := p.call(ctx, "decrypt "+string(request.Ciphertext), func(ctx context.Context, client kmsapi.KeyManagementServiceClient) (err error) {
		reply, err = client.Decrypt(ctx, &kmsapi.DecryptRequest{Uid: uid, Ciphertext: request.Ciphertext, KeyId: request.KeyID, Annotations: request.Annotations})
		return err
	})
	return reply.GetPlaintext(), err
}

func (p *plugin) Encrypt(ctx context.Context, uid string, dataKey []byte) (*kmsservice.EncryptResponse, error) {
	var reply *kmsapi.EncryptResponse
	err := p.call(ctx, "encrypt", func(ctx context.Context, client kmsapi.KeyManagementServiceClient) (err error) {
		reply, err = client.Encrypt(ctx, &kmsapi.EncryptRequest{Uid: uid, Plaintext: dataKey})
		return err
	})
	return &kmsservice.EncryptResponse{Ciphertext: reply.GetCiphertext(), KeyID: reply.GetKeyId(), Annotations: reply.GetAnnotations()}, err
}

func (p *plugin) Status(ctx context.Context) (*kmsservice.StatusResponse, error) {
	var reply *kmsapi.StatusResponse
	err := p.call(ctx, "status", func(ctx context.Context, client kmsapi.KeyManagementServiceClient) (err error) {
		reply, err = client.Status(ctx, &kmsapi.StatusRequest{})
		return err
	})
	return &kmsservice.StatusResponse{Version: reply.GetVersion(), Healthz: reply.GetHealthz(), KeyID: reply.GetKeyId()}, err
}
