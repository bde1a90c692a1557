package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// Each connection has a stream of its own to the API server. So no port is opened on this machine, and connecting again is dialling again.

// Forward connects to HOST:PORT as the node sees it, by a port-forward where that can lead there. A refusal may show only on the first read.
func (m *Machine) Forward(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	} else if !isLoopback(host) {
		return m.Dial(ctx, address)
	}
	return m.connect(ctx, func() (net.Conn, error) { return m.helper.forward(port) })
}

// Dial connects to HOST:PORT as the node sees it, and knows at once whether the port took the connection.
func (m *Machine) Dial(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.HasPrefix(host, "-") {
		return nil, cmp.Or(err, fmt.Errorf("%q is no host", host))
	}
	return m.connect(ctx, func() (net.Conn, error) { return m.helper.relay(ctx, host, port) })
}

// connect lets ctx end a dial that cannot itself be cancelled.
func (m *Machine) connect(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	type result struct {
		net.Conn
		err error
	}
	done := make(chan result)
	go func() {
		connection, err := dial()
		if _, ofScript := errors.AsType[*scriptError](err); err != nil && !ofScript && ctx.Err() == nil {
			err = fmt.Errorf("dial through the API server: %w", cmp.Or(m.helper.replaceIfEnded(m.ctx), err))
		}
		select {
		case done <- result{connection, err}:
		case <-ctx.Done():
			if err == nil {
				_ = connection.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.Conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (h *helper) forward(port string) (net.Conn, error) {
	address := h.urlOf("portforward", nil)
	transport, upgrader, errSPDY := spdy.RoundTripperFor(h.config)
	socket, errSocket := portforward.NewSPDYOverWebsocketDialerForStreaming(address, h.config)
	if err := errors.Join(errSPDY, errSocket); err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	connection, _, err := portforward.NewFallbackDialerForStreaming(socket, plain, needsSPDY).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	var streams []httpstream.Stream
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		stream, err := connection.CreateStream(headers)
		if err != nil {
			return nil, errors.Join(err, connection.Close())
		}
		streams = append(streams, stream)
	}
	complaint := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(streams[0])
		complaint <- text
	}()
	return &streamConn{Reader: explainedEnd{streams[1], complaint}, Writer: streams[1], close: connection.Close}, nil
}

// explainedEnd gives the kubelet's reason in place of a bare end.
type explainedEnd struct {
	io.Reader
	complaint chan []byte
}

func (e explainedEnd) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err != nil {
		select {
		case text := <-e.complaint:
			if len(text) > 0 {
				err = errors.New(string(text))
			}
		case <-time.After(time.Second):
		}
	}
	return n, err
}

// relayScript has nc start a relay once it is connected, which first sends one byte to say so. nc uses the low descriptors itself.
// Of busybox's two nc, one has -v, and without it does not say why it failed.
// Its cat would use sendfile, which keeps a pipe locked, with all that is in it, while it waits for more from a socket.
// Standard error stays open, as containerd ends the input when it closes.
const relayScript = `exec 7<&0 8>&1; nc -h 2>&1 | grep -q -e -v && v=-v; exec nc $v "$1" "$2" -e sh -c 'exec 9<&0 6>&2 2>/dev/null; printf + >&8; { dd bs=64k <&9 >&8; kill $$; } & exec dd bs=64k <&7'`

// relay reaches what a port-forward cannot: any address but the node's loopback.
func (h *helper) relay(dialling context.Context, host, port string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(dialling))
	defer context.AfterFunc(dialling, cancel)()
	received, receiving := io.Pipe()
	toSend, sending := io.Pipe()
	go func() {
		err := h.exec(ctx, toSend, receiving, relayScript, host, port)
		_, _ = receiving.CloseWithError(err), toSend.Close()
	}()
	connection := &streamConn{Reader: received, Writer: sending, close: func() error {
		// The relay ends with its input, which must get there before the stream is cut.
		time.AfterFunc(time.Second, cancel)
		return errors.Join(sending.Close(), received.Close())
	}}
	_, err := io.ReadFull(received, make([]byte, 1))
	if err == nil {
		return connection, nil
	}
	cancel()
	if failure, ran := errors.AsType[*scriptError](err); ran && strings.Contains(failure.message, "refused") {
		err = fmt.Errorf("dial %s from the node: %w%.0w", net.JoinHostPort(host, port), syscall.ECONNREFUSED, err)
	}
	return nil, err
}

// streamConn has no deadlines. Its users end a wait by closing it.
type streamConn struct {
	io.Reader
	io.Writer
	close func() error
}

func (c *streamConn) Close() error                   { return c.close() }
func (*streamConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*streamConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*streamConn) SetDeadline(time.Time) error      { return nil }
func (*streamConn) SetReadDeadline(time.Time) error  { return nil }
func (*streamConn) SetWriteDeadline(time.Time) error { return nil }
