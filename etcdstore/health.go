package etcdstore

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"os"
	"slices"
	"time"
)

// QuickHashLimit is the size of database up to which hashing every member takes a fraction of a second.
const QuickHashLimit = 128 << 20

// Health is the state of a cluster's members.
type Health struct {
	Members []Member
	Comparison
	// TooLarge is set if only the members' revisions were compared, as hashing them would be slow.
	TooLarge bool
	// NotCompared says why the members could not be compared. It is empty if they were, or if there is only one.
	NotCompared string
	// Certificates are the client's, the authorities', and those that the members showed.
	Certificates []Certificate
}

// Certificate names a TLS certificate, and says when it expires.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// Health lists the members and compares their data. A database with more than hashLimit bytes in use is hashed only
// if the members' revisions already show a difference; 0 means no limit.
func (l *Live) Health(ctx context.Context, hashLimit int64) (*Health, error) {
	members, err := l.ListMembers(ctx)
	if err != nil {
		return nil, err
	}
	h := &Health{Members: members, Certificates: slices.Clone(l.certificates)}
	for _, m := range members {
		if !m.CertificateExpires.IsZero() {
			h.Certificates = append(h.Certificates, Certificate{"member " + m.Name, m.CertificateExpires})
		}
	}
	switch {
	case len(members) == 1:
		return h, nil
	case l.NoQuorum():
		h.NotCompared = "there is no quorum"
		return h, nil
	}
	tooLarge := hashLimit > 0 && slices.ContainsFunc(members, func(m Member) bool { return m.SizeInUse > hashLimit })
	h.Comparison, err = l.compare(ctx, func(c *comparer) error {
		if h.TooLarge = tooLarge && c.Agree(); h.TooLarge {
			return nil
		}
		return c.compareAll(ctx)
	})
	switch {
	case err != nil:
		h.NotCompared = err.Error()
	case len(h.Compared) < 2 && len(h.Missed) > 0:
		h.NotCompared = "only one member can be read from here"
	}
	return h, ctx.Err()
}

// certificates lists the client's and the CA's. It ignores errors, as [Config.tls] has already accepted the files.
func (c Config) certificates() (found []Certificate) {
	for _, path := range []string{c.Cert, c.CACert} {
		data, _ := os.ReadFile(path)
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
				found = append(found, Certificate{path, certificate.NotAfter})
			}
		}
	}
	return found
}
