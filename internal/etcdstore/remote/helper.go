package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/etcdrescue/etcdrescue/internal/pause"
)

const (
	// abandonedAfter is how long a helper lives on without a sign of life from the tool.
	abandonedAfter = time.Minute
	// outageLimit is how long the API server may be away before a read fails.
	outageLimit = time.Minute
)

// idle counts the seconds since the last signal.
var idle = fmt.Sprintf(`trap exit TERM; trap n=0 USR1; n=0; while [ $n -lt %d ]; do sleep 1 & wait $!; n=$((n+1)); done`, int(abandonedAfter.Seconds()))

var helperPermissions = []permission{{"create", "pods/exec"}, {"create", "pods/portforward"}}

// helper is a running pod, and any that has taken its place.
type helper struct {
	cluster *Cluster
	*access
	node    string
	folders []string
	spec    *corev1.Pod
	name    atomic.Pointer[string]
	stop    context.CancelFunc
}

// startHelper needs the mutex to be held.
func (c *Cluster) startHelper(ctx context.Context, a *access, node string, folders []string) (*helper, error) {
	h := &helper{cluster: c, access: a, node: node, folders: folders, spec: newPod(node, c.options.Image, folders, "sh", "-c", idle)}
	if err := h.start(ctx); err != nil {
		return nil, err
	}
	var alive context.Context
	alive, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		for pause.For(alive, abandonedAfter/6) {
			beat, cancel := context.WithTimeout(alive, abandonedAfter/6)
			_ = h.exec(beat, nil, io.Discard, "kill -USR1 1") // a helper that has ended is replaced when it is next needed
			cancel()
		}
	}()
	c.helpers = append(c.helpers, h)
	return h, nil
}

func (h *helper) start(ctx context.Context) error {
	pod, err := h.cluster.startPod(ctx, h.access, h.spec)
	if err != nil {
		return err
	}
	h.name.Store(&pod.Name)
	return nil
}

// replaceIfEnded is for after a failure, as when a laptop has slept for longer than the pod waits.
func (h *helper) replaceIfEnded(ctx context.Context) error {
	h.cluster.mutex.Lock()
	defer h.cluster.mutex.Unlock()
	pod, err := h.CoreV1().Pods(h.cluster.options.Namespace).Get(ctx, *h.name.Load(), metav1.GetOptions{})
	if ended := apierrors.IsNotFound(err) || (err == nil && hasEnded(pod)); !ended || !slices.Contains(h.cluster.helpers, h) {
		return nil
	}
	return h.start(ctx)
}

func (h *helper) has(node, path string) bool {
	return h.node == node && slices.ContainsFunc(h.folders, func(folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") })
}

func (h *helper) urlOf(subresource string, options *corev1.PodExecOptions) *url.URL {
	request := h.CoreV1().RESTClient().Post().Namespace(h.cluster.options.Namespace).Resource("pods").Name(*h.name.Load()).SubResource(subresource)
	if options != nil {
		request.VersionedParams(options, scheme.ParameterCodec)
	}
	// The client's own timeout is in the query, and would end the stream.
	address := request.URL()
	query := address.Query()
	query.Del("timeout")
	address.RawQuery = query.Encode()
	return address
}

// needsSPDY is true of an API server, or a proxy before it, that takes no WebSocket.
func needsSPDY(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

// scriptError means that a script ran, and failed.
type scriptError struct {
	code    int
	message string
}

func (e *scriptError) Error() string { return fmt.Sprintf("%s (exit code %d)", e.message, e.code) }

// exec runs a script once. Its arguments are never read as shell. stdin may be nil.
func (h *helper) exec(ctx context.Context, stdin io.Reader, stdout io.Writer, script string, args ...string) error {
	address := h.urlOf("exec", &corev1.PodExecOptions{
		Container: "helper", Command: append([]string{"sh", "-c", script, "sh"}, args...), Stdin: stdin != nil, Stdout: true, Stderr: true,
	})
	socket, errSocket := remotecommand.NewWebSocketExecutor(h.config, http.MethodGet, address.String())
	spdy, errSPDY := remotecommand.NewSPDYExecutor(h.config, http.MethodPost, address)
	if err := errors.Join(errSocket, errSPDY); err != nil {
		return err
	}
	executor, err := remotecommand.NewFallbackExecutor(socket, spdy, needsSPDY)
	if err != nil {
		return err
	}
	var messages bytes.Buffer
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &messages})
	// A script that was killed went with its pod.
	const killed = 128 + 9
	if failure, ran := errors.AsType[exec.CodeExitError](err); ran && failure.Code != killed {
		return &scriptError{failure.Code, strings.TrimSpace(messages.String())}
	}
	return err
}

// persist repeats an attempt for as long as the tunnel fails, and not the script. An attempt may report that it made progress.
func (h *helper) persist(ctx context.Context, attempt func() (progress bool, err error)) error {
	for since := time.Now(); ; {
		progress, err := attempt()
		if progress {
			since = time.Now()
		}
		_, ofScript := errors.AsType[*scriptError](err)
		switch {
		case err == nil, ofScript, ctx.Err() != nil:
			return errors.Join(err, ctx.Err())
		case time.Since(since) > outageLimit:
			return fmt.Errorf("the API server does not lead to the pod on %s: %w", h.node, err)
		}
		if err := h.replaceIfEnded(ctx); err != nil {
			return err
		}
		pause.For(ctx, time.Second)
	}
}
