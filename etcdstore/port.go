package etcdstore

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"syscall"
	"time"
)

// PortState is what a connection to a port met.
type PortState string

// The states.
const (
	// PortClosed refuses connections, or is a socket that does not exist.
	PortClosed PortState = "closed"
	// PortUnreachable neither takes a connection nor refuses it.
	PortUnreachable PortState = "unreachable"
	// PortOpen takes connections. A process has it, though perhaps one that serves nothing.
	PortOpen PortState = "open"
)

// Port is a client's or a peer's URL, as seen from here.
type Port struct {
	URL string `json:"url"`
	// State is empty if the port was not tried.
	State PortState `json:"state,omitempty"`
	// Certificate is the one that it showed, if any.
	Certificate *Certificate `json:"-"`
}

// Describe is a sentence without its capital and its full stop.
func (p Port) Describe() string {
	switch p.State {
	case PortClosed:
		return "nothing listens at " + p.URL
	case PortUnreachable:
		return p.URL + " cannot be reached"
	case PortOpen:
		return p.URL + " takes connections"
	}
	return p.URL + " was not tried"
}

// probePort connects, and reads the certificate if the URL is secure. It sends no request and no credential.
func probePort(ctx context.Context, via Via, address string, timeout time.Duration) Port {
	port := Port{URL: address}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Port() == "0" {
		return port
	}
	network, target := "tcp", parsed.Host
	if parsed.Scheme == "unix" || parsed.Scheme == "unixs" {
		network, target = "unix", parsed.Opaque+parsed.Host+parsed.Path
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	connection, err := dialVia(ctx, via, network, target)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOENT):
		port.State = PortClosed
	case err != nil:
		port.State = PortUnreachable
	default:
		defer func() { _ = connection.Close() }()
		port.State = PortOpen
		if parsed.Scheme == "https" || parsed.Scheme == "unixs" {
			port.Certificate = shownCertificate(ctx, connection, address)
		}
	}
	return port
}

// shownCertificate breaks the handshake off once it has the certificate, which is why that need not be trusted.
func shownCertificate(ctx context.Context, connection net.Conn, address string) (shown *Certificate) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		shown = new(describeCertificate("shown at "+address, state.PeerCertificates[0]))
		return errors.New("only the certificate was wanted")
	}}
	_ = tls.Client(connection, config).HandshakeContext(ctx)
	return shown
}
