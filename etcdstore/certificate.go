package etcdstore

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"
)

// Certificate names a TLS certificate, and says when it is valid.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
	Begins  time.Time `json:"begins"`
	// Authority is set for a CA's.
	Authority bool `json:"authority"`
	// File is set if Name is a path on this machine.
	File bool `json:"-"`
}

func describeCertificate(name string, c *x509.Certificate) Certificate {
	return Certificate{Name: name, Expires: c.NotAfter, Begins: c.NotBefore, Authority: c.IsCA}
}

// ValidAt goes by the dates alone.
func (c Certificate) ValidAt(t time.Time) bool { return !t.Before(c.Begins) && !t.After(c.Expires) }

// OutOfDate keeps the certificates that are not valid at a time. A bundle may keep an old CA beside the one that replaced it.
func OutOfDate(certificates []Certificate, t time.Time) []Certificate {
	return slices.DeleteFunc(slices.Clone(certificates), func(c Certificate) bool {
		return c.ValidAt(t) || (c.Authority && slices.ContainsFunc(certificates, func(other Certificate) bool {
			return other.Name == c.Name && other.Authority && other.ValidAt(t)
		}))
	})
}

// readCertificates passes over a file that is missing or holds none. Whoever needs that file says so.
func (c Config) readCertificates(paths ...string) (found []Certificate) {
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			continue
		}
		data, _ := c.readFile(path)
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if parsed, err := x509.ParseCertificate(block.Bytes); err == nil {
				certificate := describeCertificate(path, parsed)
				certificate.File = true
				found = append(found, certificate)
			}
		}
	}
	return found
}
