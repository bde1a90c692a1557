package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

var certificateExpired = Check{
	Name:    "certificate-expired",
	Subject: "`etcd/certificates`",
	When: "A certificate of etcd, of its peers, of this client or of their CA has expired, or is not valid yet. One that expires within 30 days is a note. " +
		"See [the runbook](runbooks/expired-certificate.md).",
	Lookalike: "An old CA in a bundle that also has a valid one.",
	run:       (*pass).checkCertificates,
}

const (
	certificatesKey = DatastoreKey + "/certificates"
	renewWithin     = 30 * 24 * time.Hour
)

// outOfDate goes by this machine's clock, as a handshake does.
func (p *pass) outOfDate(after time.Duration) []etcdstore.Certificate {
	if p.Health == nil {
		return nil
	}
	return etcdstore.OutOfDate(p.Health.Certificates, time.Now().Add(after))
}

// blockedByCertificates is the BlockedBy of a finding that an expired certificate would explain.
func (p *pass) blockedByCertificates() []string {
	if len(p.outOfDate(0)) == 0 {
		return nil
	}
	return []string{certificatesKey}
}

func (p *pass) checkCertificates() []Finding {
	f := Finding{Key: certificatesKey}
	certificates := p.outOfDate(0)
	if len(certificates) == 0 {
		f.Severity, certificates = Note, p.outOfDate(renewWithin)
	}
	if len(certificates) == 0 {
		return nil
	}
	var files []string
	for _, c := range certificates {
		f.Evidence = append(f.Evidence, describeValidity(c))
		if c.File && !c.Authority {
			files = append(files, c.Name)
		}
	}
	f.Evidence = append(f.Evidence, "by this machine's clock it is "+time.Now().UTC().Format(time.RFC3339))
	first := certificates[0]
	f.Summary = "The " + describeValidity(first) + "."
	if others := len(certificates) - 1; others > 0 {
		f.Summary += fmt.Sprintf(" The evidence lists %s.", amount.Count(others, "other"))
	}
	if f.Severity != Note {
		f.Summary += " Connections that are open go on, and no new one can be made with it."
	}
	switch renewal := p.distribution().Renew(files); {
	case time.Now().Before(first.Begins):
		f.Summary += " Either this machine's clock is wrong, or that of the one which issued it was."
		f.Fixes = []Fix{harmlessFix(ViaNode, "read the clock", "Run it on each control-plane node.", "date -u")}
	case slices.ContainsFunc(certificates, func(c etcdstore.Certificate) bool { return c.Authority }):
		f.Summary += " Renewing what a CA has signed does not renew the CA: follow your distribution's steps for rotating it."
	case renewal.Command == "":
		f.Summary += " " + renewal.How
	default:
		f.Fixes = []Fix{remedy(ViaNode, "renew etcd's certificates", renewal.How, renewal.Command)}
	}
	if len(f.Fixes) == 0 {
		f.Fixes = []Fix{p.showCertificateFix(first)}
	}
	return []Finding{f}
}

func describeValidity(c etcdstore.Certificate) string {
	name := "certificate " + c.Name
	if c.Authority {
		name = "CA " + name
	}
	switch now := time.Now(); {
	case now.Before(c.Begins):
		return fmt.Sprintf("%s is not valid until %s", name, c.Begins.Format(time.RFC3339))
	case now.After(c.Expires):
		return fmt.Sprintf("%s expired at %s", name, c.Expires.Format(time.RFC3339))
	}
	return fmt.Sprintf("%s expires at %s", name, c.Expires.Format(time.RFC3339))
}

func (p *pass) showCertificateFix(c etcdstore.Certificate) Fix {
	if c.File {
		return harmlessFix(ViaNode, "see who issued it", "Shows its subject, its issuer and its dates.", shell.Join("openssl", "x509", "-noout", "-subject", "-issuer", "-dates", "-in", c.Name))
	}
	return harmlessFix(ViaNode, "find its file", "Run it on that member's machine, where it reads etcd's own settings.", "etcdrescue status")
}
